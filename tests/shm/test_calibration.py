import json

import numpy as np
import pytest

import lwot
from tests.helpers import changed, relative_error, small_panel

WRONG = small_panel(ply={"e1_gpa": 138, "g12_gpa": 5.1, "thickness_mm": 0.258}, damping_s=1e-8)
TRUE = small_panel(
    length_mm=161,
    transducers={"positions_mm": [[31, 72], [35, 24], [129, 61]], "couplings": [1.2, -0.8, 1]},
    signal={"snr_db": 30, "delay_us": 2, "phase_deg": 40, "sampling_rate_mhz": 2.5, "samples": 600},
)


@pytest.fixture(scope="module")
def measured():
    return lwot.waves.simulate(TRUE, 1)


def test_finds_planted_constants_through_crosstalk_an_offset_and_a_gain(measured):
    crosstalk = TRUE.signal.burst(np.arange(600) / 2.5) * 5 * np.abs(measured.baselines).max()
    result = lwot.calibrate(WRONG, changed(measured, baselines=1e3 * (measured.baselines + crosstalk + 1)))
    assert result.correlation > 0.995
    assert result.panel.ply.e1_gpa == pytest.approx(150, rel=0.03)
    assert result.panel.damping_s == pytest.approx(1.5e-8, rel=0.1)
    # What matters: the fitted panel predicts a scattered wave that it has not seen.
    cases = {"damage.cases": [[70, 40, 0.5]], "signal.snr_db": None}
    fitted, true = (lwot.waves.simulate(panel.varied(cases)) for panel in (result.panel, TRUE))
    gain = true.baselines.std() / fitted.baselines.std()
    assert relative_error(gain * (fitted.signals - fitted.baselines), true.signals - true.baselines) < 0.15


def test_command(run, measured):
    lwot.waves.save_panel(WRONG, "wrong.toml")
    dead = measured.baselines * (np.arange(6) != 2)[:, None]
    lwot.data.save(changed(measured, baselines=dead), "data.h5")
    result = json.loads(run("calibrate wrong.toml data.h5 -o fitted.toml --json"))
    assert result["index_after"] < 0.01 < 0.2 < result["index_before"]
    assert lwot.waves.load_panel("fitted.toml").ply.e1_gpa == result["changes"]["ply.e1_gpa"][1]


def test_says_when_the_panel_is_another(measured):
    assert not lwot.calibrate(small_panel(layup="[90]8", edges="clamped"), measured).fits


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"frequency": 1e5}, "burst is 100 kHz, and the panel's 80"),
        ({"transducers": [[0.13, 0.06], [0.035, 0.025], [0.03, 0.072]]}, "transducer 1 is at"),
        ({"baselines": np.zeros((6, 600))}, "flat on every path"),
    ],
)
def test_refusals(measured, fields, message):
    with pytest.raises(lwot.InputError, match=message):
        lwot.calibrate(WRONG, changed(measured, **fields))
