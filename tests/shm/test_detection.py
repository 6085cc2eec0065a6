import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import resample

import lwot
from lwot.waves import simulate
from lwot.waves.panel import Temperature
from tests.helpers import composite_manifest, miss, small_panel


def alone(data, **fields):
    """As later records come: with no baseline."""
    return data.changed(baselines=None, baseline_temperatures=None, **fields)


def at(panel, celsius, cases=0, healthy=0, seed=3):
    return alone(
        simulate(
            panel.varied({"temperature": Temperature(celsius=celsius)}), cases, healthy=healthy, seed=seed
        )
    )


@pytest.mark.parametrize("commissioned", [1, 20])
def test_false_alarms_and_finds_at_30_db(commissioned):
    panel = lwot.waves.load_panel("C0").varied({"signal.snr_db": 30, "damage.severity": (0.3, 0.9)})
    data = alone(simulate(panel, 300, healthy=1000 + commissioned, first_order=True), labels=None)
    model = lwot.train(None, data[-commissioned:])
    assert ("held-out healthy records" in model.detector.basis) and ("noise" in model.detector.basis) == (
        commissioned == 1
    )
    verdicts = model.predict(data[:1300]).damaged
    print(f"found {verdicts[:300].count(True)} of 300; false alarms {verdicts[300:].count(True)} of 1,000")
    assert verdicts[:300].count(True) >= 297
    assert verdicts[300:].count(False) >= 990


def test_the_stated_rate_is_about_the_rate(panel):
    data = alone(simulate(panel, 0, healthy=2200), labels=None)
    rate = np.mean(lwot.train(None, data[:200], false_alarms=0.1).predict(data[200:]).damaged)
    assert rate < 0.15


def test_the_measured_composite(shared, run):
    def verdicts(healthy, keep_temperatures=True):
        text = composite_manifest(shared, Path("m.csv"), healthy).read_text()
        Path("m.csv").write_text(text if keep_temperatures else text.replace("temperature", "#"))
        run("import m.csv -o d.h5")
        run("train d.h5 -o model")
        run("predict model d.h5 -o out.csv --no-report")
        return [row["damaged"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())]

    for left_out in (1, 2, 3):
        for keep in (True, False):
            assert (
                verdicts(lambda celsius, repeat, own=left_out: repeat != own, keep)
                == ["false"] * 6 + ["true"] * 6
            )
    assert verdicts(lambda celsius, repeat: celsius == 20)[:9] == ["false"] * 3 + [""] * 3 + ["true"] * 3


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("celsius", [21, 24, 30, 40, 50])
def test_a_warm_panel_is_never_damaged(panel, healthy, monitor, celsius, known):
    warm = at(panel, celsius, healthy=10)
    warm = warm if known else warm.changed(temperatures=None)
    plain = lwot.train(
        None, healthy.changed(temperatures=[20] * 6, baseline_temperatures=[20]) if known else healthy
    ).predict(warm)
    assert True not in plain.damaged
    assert all(
        "range of temperature" in note
        for note, verdict in zip(plain.notes, plain.damaged, strict=True)
        if verdict is None
    )
    assert True not in monitor.predict(warm).damaged


@pytest.mark.parametrize(
    "changes", [{}, {"layup": "[0/90]2s", "damping_s": 6e-8}, {"signal.samples": 300}], ids=str
)
def test_nor_is_a_large_one_whose_temperature_is_unknown(changes):
    panel = lwot.waves.load_panel("C0").varied({"signal.snr_db": 40, "element_mm": 15} | changes)
    warm = at(panel, (21, 50), healthy=6).changed(temperatures=None)
    assert True not in lwot.train(None, simulate(panel, 0, healthy=1)).predict(warm).damaged


def test_a_pool_of_baselines_covers_its_range(panel):
    model = lwot.train(None, at(panel, (5, 35), healthy=24).changed(labels=None))
    assert model.predict(at(panel, (6, 34), healthy=30, seed=4)).damaged.count(False) >= 29
    assert model.predict(at(panel, (6, 34), 20, seed=5)).damaged.count(True) >= 19


def test_ten_degrees_at_most_double_the_miss(panel, monitor):
    errors = {}
    for celsius in (20, 10, 30):
        data = at(panel, celsius, 40)
        predictions = monitor.predict(data)
        errors[celsius] = miss(predictions, data)
        assert predictions.damaged.count(True) >= 38
    print(errors)
    assert max(errors.values()) < 2 * errors[20]


def test_the_same_prediction(monitor, damaged, panel):
    expected, data = monitor.predict(damaged), damaged
    leak = (
        20 * data.signals.std() * panel.signal.burst(np.arange(400.0))
        + 3
        + 0.2 * np.exp(-np.arange(400) / 300)
    )
    order = np.random.default_rng(0).permutation(6)
    variants = {
        "gain": data.changed(signals=37 * data.signals, baselines=37 * data.baselines),
        "order": data.changed(
            signals=data.signals[:, order], baselines=data.baselines[:, order], paths=data.paths[order]
        ),
        "crosstalk": data.changed(signals=data.signals + leak, baselines=data.baselines + leak),
    }
    for name, variant in variants.items():
        actual = monitor.predict(variant)
        assert actual.damaged == expected.damaged, name
        assert np.median(np.abs(actual.estimates - expected.estimates)[:, :2]) < 3e-4, name
    np.testing.assert_allclose(
        monitor.predict(alone(data, signals=1e3 * data.signals)).estimates,
        monitor.predict(alone(data)).estimates,
        atol=1e-4,
    )
    np.testing.assert_allclose(monitor.predict(data[7]).estimates, expected.estimates[7:8], atol=1e-5)


def test_about_the_same_prediction(monitor, damaged, panel):
    """Where the records differ from the model's baselines in more than a unit."""
    data, leak = alone(damaged), 20 * damaged.signals.std() * panel.signal.burst(np.arange(400.0))
    fine = resample(np.pad(data.signals, ((0, 0), (0, 0), (0, 40))), 4400, axis=2)
    variants = {
        "crosstalk": data.changed(signals=data.signals + leak),
        "gain": data.changed(signals=2.2 * data.signals),
        "rate": data.changed(signals=fine[..., :4000], sampling_rate=1e7),
        "jitter": data.changed(signals=np.roll(fine, 60, 2)[..., :4000], sampling_rate=1e7),
    }
    usual = miss(monitor.predict(data), data)
    for name, variant in variants.items():
        predictions = monitor.predict(variant)
        assert predictions.damaged.count(True) >= 59, name
        assert miss(predictions, data) < 2.5 * usual, name


@pytest.mark.parametrize("lag", [0.4, 3, 30, 60])
def test_a_late_trigger_is_not_damage(panel, monitor, lag):
    late = simulate(panel.varied({"signal.delay_us": lag}), 0, healthy=10, seed=8)
    assert monitor.predict(alone(late)).damaged == [False] * 10


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda x, on: x * ~on, "transducer 3 is dead"),
        (
            lambda x, on: np.where(on, 1e-3 * x.std() * np.random.default_rng(0).normal(size=x.shape), x),
            "transducer 3 is dead",
        ),
        (
            lambda x, on: np.where(on, x.clip(-0.3 * x[:, 1].max(), 0.3 * x[:, 1].max()), x),
            "transducer 3 is clipped",
        ),
        (lambda x, on: np.where(on, 0.3 * x + 0.2 * np.roll(x, 2, 2), x), "transducer 3 is weak"),
        (lambda x, on: x * (np.arange(6) != 2)[:, None], "path 2 to 1 is dead"),
    ],
    ids=["zeros", "noise", "clipped", "debonding", "one path"],
)
def test_a_bad_transducer_is_named_and_left_out(panel, monitor, damaged, spoil, note):
    on, sound = (damaged.paths == 2).any(1)[:, None], simulate(panel, 0, healthy=10, seed=9)
    for data, verdict in ((sound, False), (damaged[:20], True)):
        predictions = monitor.predict(alone(data, signals=spoil(data.signals, on)))
        assert predictions.damaged.count(verdict) >= len(data) - 1
        assert sum(note in own for own in predictions.notes) >= len(data) - 2
        assert np.isfinite([predictions.estimates, predictions.low, predictions.high]).all()


def test_a_record_with_no_signal_is_not_judged(monitor, damaged):
    signals = damaged.signals[:5] * (np.arange(5) != 1)[:, None, None]
    predictions = monitor.predict(damaged[:5].changed(signals=signals))
    assert predictions.damaged == [True, None, True, True, True]
    assert "no path is left" in predictions.notes[1]


def test_another_structure_is_refused(monitor):
    other = simulate(small_panel(layup="[0/90/45/-45/0]s", signal={"samples": 400}), 3)
    for data in (other, alone(other)):
        with pytest.raises(
            lwot.InputError, match=r"Structural Index from its baselines is 0\.[3-6].*lwot train"
        ):
            monitor.predict(data)


def test_a_batch_of_coupons_is_one_structure():
    data = simulate(small_panel(scatter={"e2_gpa": 0.7, "positions_mm": 1}, signal={"samples": 400}), 40)
    verdicts = lwot.train(None, data[:20].changed(labels=None)).predict(data[20:]).damaged
    assert verdicts.count(True) >= 14
    assert False not in verdicts


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"frequency": 5e4}, "80 kHz, and the data's is 50 kHz"),
        ({"paths": [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 2]]}, r"such as \[2, 1\]"),
        ({"sampling_rate": 2e6}, "at least 7.. samples"),
    ],
)
def test_unsuitable_data_is_refused(monitor, damaged, fields, message):
    with pytest.raises(lwot.InputError, match=message):
        monitor.predict(damaged.changed(**fields))


def test_baselines_are_added_but_damage_is_not(panel, healthy, damaged):
    model, warm = lwot.train(None, healthy), at(panel, 35, healthy=8)
    assert model.predict(warm[4:]).damaged == [None] * 4
    assert model.with_baselines(warm[:4]).predict(warm[4:]).damaged == [False] * 4
    with pytest.raises(lwot.InputError, match="look damaged"):
        model.with_baselines(damaged[:3])
    with pytest.raises(lwot.InputError, match="has no baselines"):
        lwot.train(None, alone(damaged))
