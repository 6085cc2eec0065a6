"""A file of each kind that has been misread, with its right answer."""

import json
from pathlib import Path

import numpy as np
import pytest

import lwot
from lwot.data.readers import Recording
from tests.data.signal_files import VALUES, read, rows

CASES = Path(__file__).parents[1] / "cases" / "instruments"
EXPECTED = json.loads((CASES / "expected.json").read_text())


@pytest.mark.parametrize("name", [name for name in EXPECTED if "channels" in EXPECTED[name]])
def test_files_to_read(name):
    # The answers for this one are rounded to three decimals, and WAV has 16 bits.
    tolerance = {"times_three_digits.csv": 5e-4, "burst.wav": 2**-14}.get(name, 1e-6)
    with Recording(CASES / name) as recording:
        for channel, expected in zip(recording.channels, EXPECTED[name]["channels"], strict=True):
            values = channel.values()
            assert channel.name == (expected["name"] or channel.name)
            assert (len(values), channel.clock.rate) == (expected["samples"], expected["rate"])
            assert channel.clock.start == pytest.approx(expected["start"], abs=1e-12)
            assert values[0] == pytest.approx(expected["first"], abs=tolerance)
            assert np.abs(values).max() == pytest.approx(expected["peak"], abs=tolerance)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("yokogawa_cut.csv", "cut short: it declares 200 samples, and holds 150"),
        ("siglent_cut.csv", "cut short: it declares 200 samples, and holds 150"),
        ("tdms_cut_in_header.tdms", "cut short"),
        ("tdms_unknown_scale.tdms", "Unsupported scale type: Reciprocal"),
        ("thousands-signal.txt", "in '2,822', the ',' could mark decimals or thousands"),
        ("commas-signal.csv", "commas seem to mark decimals"),
    ],
)
def test_files_to_refuse(name, message):
    with pytest.raises(lwot.InputError, match=message):
        read(CASES / name)


def imported(folder, signal, rate=""):
    (folder / "signal.csv").write_text(signal)
    (folder / "m.csv").write_text(
        f"file,channel,record,actuator,sensor,sampling_rate\nsignal.csv,1,r,1,2,{rate}"
    )
    notes = lwot.data.import_data(folder / "m.csv", folder / f"{rate or 'no rate'}.h5")
    return lwot.load(folder / f"{rate or 'no rate'}.h5"), notes


@pytest.mark.parametrize(
    ("signal", "cause", "trigger"),
    [
        ((CASES / "ms-signal.csv").read_text(), "times have no unit.* 1 kHz", 0),
        ("Time,a\n" + rows(0.5 * np.arange(-10, 50), VALUES[0]), "times have no unit.* 2 Hz", 10),
        ("dt = 0.5\nt0 = -5\n" + rows(VALUES[0]), "its dt has no unit", 10),
        ("fs = 2\nt0 = -5e-6\n" + rows(VALUES[0]), "its fs has no unit", 10),
        ("Zero Index,10\n" + rows(VALUES[0]), "no sampling rate", 10),
    ],
    ids=range(5),
)
def test_a_rate_in_an_unknown_unit_is_asked_for_and_the_trigger_is_kept(tmp_path, signal, cause, trigger):
    with pytest.raises(lwot.InputError, match=f"{cause}.*sampling_rate column"):
        imported(tmp_path, signal)
    data, _ = imported(tmp_path, signal, "2MHz")
    ((values, _, _),) = read(tmp_path / "signal.csv").values()
    assert data.sampling_rate == 2e6
    np.testing.assert_allclose(data.signals[0, 0], values[trigger:], atol=1e-6)


def test_an_import_says_what_was_assumed(tmp_path):
    _, notes = imported(tmp_path, "Sample rate,2e6\nDelay,-5e-6\nCH1\n" + rows(VALUES[0]))
    assert any("(Delay)" in note and "signal.csv" in note for note in notes)
