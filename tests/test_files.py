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


@pytest.mark.parametrize("count", [1, 30, 3000])
@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("août año çà à è å España daño ööö São été Größe Ærø µs 20°C", "cp1252"),
        ("Панель тест удар январь эталон", "cp1251"),
        ("パネル 損傷あり", "cp932"),
        ("试验一 损伤一", "gbk"),
    ],
)
def test_a_word_is_read_alike_however_often_and_late_it_comes(names, encoding, count):
    for name in names.split():
        for plain_rows in (0, 2000):
            text = MANIFEST.format("first") + "b.csv,CH1,intact,1,2\n" * plain_rows
            text += "".join(f"a{row}.csv,CH1,{name} {row // 6},1,{row % 6}\n" for row in range(count))
            assert decoded(text.encode(encoding)) == text


def test_western_words_are_never_taken_for_another_alphabet():
    draw = random.Random(0)
    words = "août çà où à è année dégât año daño nº ação às città März Öl Maß ää på ø þú µs ±5 m/s² € –"
    for _ in range(300):
        note = " ".join(draw.sample(words.split(), draw.randint(1, 6)))
        form = draw.choice(["{}\n", "Time (s),{}\n", "# {}\nlength_mm = 400\n", MANIFEST])
        text = form.format(note) * draw.choice([1, 30])
        assert decoded(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_known_by_any_first_line(encoding):
    for first_line in ("", "t", "0.5", "0,0", "Время", "時間 (µs)", "“a” – b"):
        for line_end in ("\n", "\r\n"):
            text = line_end.join([first_line, *(f"{row},{row / 7:.4f}" for row in range(50))])
            assert decoded(text.encode(encoding)) == text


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


def test_a_loop_of_links_is_an_error_that_names_it(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="loop"), atomic(tmp_path / "loop"):
        pass


def test_a_file_is_synced_while_it_is_open_for_writing(tmp_path, monkeypatch):
    """Windows refuses to sync any other. Writing no bytes fails in the same way everywhere."""
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.write(descriptor, b"")))
    with atomic(tmp_path / "a") as temporary:
        temporary.write_text("whole")
    assert synced == [0]
    assert (tmp_path / "a").read_text() == "whole"
