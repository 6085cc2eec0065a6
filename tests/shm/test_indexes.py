import itertools
import zipfile

import numpy as np
import pytest
from scipy.signal import correlate

import lwot
from tests.helpers import changed, toy_panel


def test_closed_forms():
    phase = np.linspace(0, 8 * np.pi, 400, endpoint=False)
    wave = np.sin(phase)
    assert lwot.cc(wave, 3 * np.roll(wave, 17)) == pytest.approx(0, abs=1e-12)
    assert lwot.cc(wave, np.sin(2 * phase)) == pytest.approx(1)
    assert lwot.cc(wave, wave + np.sin(2 * phase)) == pytest.approx(1 - 0.5**0.5)
    np.testing.assert_allclose(lwot.nre(wave, [wave, 2 * wave, np.cos(phase), -wave]), [0, 0.1, 0.5, 1])


def test_the_index_ignores_gain_and_the_order_of_paths():
    a, b = toy_panel(), toy_panel(delay=0.05)
    other = changed(b, baselines=1000 * b.baselines[:, ::-1], paths=b.paths[::-1])
    assert lwot.structural_index(a, a) == pytest.approx(0, abs=1e-9)
    assert lwot.structural_index(a, b) > 0.05
    assert lwot.structural_index(other, a) == pytest.approx(lwot.structural_index(a, b))


def test_many_baselines_are_sampled():
    a, b = toy_panel(120), toy_panel(120, seed=1)
    a, b = changed(a, baselines=a.signals), changed(b, baselines=b.signals)
    exact = np.mean([lwot.structural_index(a[:60], b), lwot.structural_index(a[60:], b)])
    assert lwot.structural_index(a, b) == pytest.approx(exact, rel=0.03)


def test_a_dead_path_is_named():
    data = toy_panel()
    with pytest.raises(lwot.InputError, match=r"target's baseline 0 is .* path \[0, 2\]"):
        lwot.structural_index(data, changed(data, baselines=data.baselines * [[1], [0], [1]]))


def test_the_shared_panels(shared):
    source, *targets = (lwot.load(shared / "panels" / f"C{i}.npz") for i in range(4))
    assert [round(lwot.structural_index(source, target), 2) for target in targets] == [0.51, 0.33, 0.54]


@pytest.mark.parametrize(("temperature", "intact_trigger"), [(20, 10000), (50, 25000)])
def test_a_measured_delamination_stands_out_from_the_repeats(shared, temperature, intact_trigger):
    """Records of Yeum et al. (2014), cut to 200 µs after the trigger, at 50 MHz."""
    length, most_lag = 10000, 200
    with zipfile.ZipFile(shared / "measured" / "composite_delamination.zip") as archive:
        records = {
            (state, repeat): np.loadtxt(archive.open(f"{state}/Temp_{temperature}/80k_{repeat}k_RB"))[
                trigger - most_lag : trigger + length + most_lag
            ]
            for state, trigger in (("intact", intact_trigger), ("damage", 50000))
            for repeat in (1, 2, 3)
        }
    between, within = [], []
    for a, b in itertools.combinations(records, 2):
        x = records[a][most_lag:-most_lag]
        start = correlate(records[b], x, "valid").argmax()
        y = records[b][start : start + length]
        (within if a[0] == b[0] else between).append((lwot.cc(x, y), lwot.nre(x, y)))
    print(f"CC and NRE: repeats at most {np.max(within, 0)}, damage at least {np.min(between, 0)}")
    assert (np.min(between, 0) > np.max(within, 0)).all()
