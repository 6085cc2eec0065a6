import os
import random

import pytest

from lwot.errors import InputError
from lwot.files import atomic, decoded

MANIFEST = "file,channel,record,actuator,sensor\na.csv,CH1,{},1,2\n"
WESTERN = [
    *(MANIFEST.format(name) for name in ("Müller", "février", "Größe", "año", "Ørsted", "20 °C", "±5")),
    "Time (µs),CH1 (mV)\n",
    "t [µs];U [µV]\r\n",
    "Sample Interval,0.1 µs\nTemperature,21.5°\n",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_western_text_is_read_as_it_was_written(encoding):
    for text in WESTERN:
        assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Панель", "cp1251"), ("образец 1", "cp1251"), ("パネル", "cp932"), ("试验一", "gbk")],
)
def test_other_alphabets_are_read_as_they_were_written(name, encoding):
    assert decoded(MANIFEST.format(name).encode(encoding)) == MANIFEST.format(name)


def test_valid_utf8_is_never_taken_for_anything_else():
    draw = random.Random(0)
    alphabet = "abc,;012 \n\t+-~{}\x1a\x1bµ°éÃ¼Пано試験€😀"
    for _ in range(2000):
        text = "".join(draw.choices(alphabet, k=draw.randrange(40)))
        assert decoded(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_at_the_end_of_a_long_file_counts(encoding):
    text = "a.csv,CH1,r,1,2\n" * 30_000 + "a.csv,CH1,Müller,1,2\n"
    assert decoded(text.encode(encoding)) == text


def test_bytes_that_are_not_text_are_refused():
    with pytest.raises(InputError, match="save it as UTF-8"):
        decoded(bytes(range(256)))


def test_a_file_is_synced_while_it_is_open_for_writing(tmp_path, monkeypatch):
    """Windows refuses to sync any other. Writing no bytes fails in the same way everywhere."""
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.write(descriptor, b"")))
    with atomic(tmp_path / "a") as temporary:
        temporary.write_text("whole")
    assert synced == [0]
    assert (tmp_path / "a").read_text() == "whole"
