"""Verdicts on records that lwot did not make, through the commands and with the defaults."""

import csv
import json
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import lwot
from tests.helpers import alone, composite_manifest


@pytest.fixture
def trained(run):
    def trained(data):
        lwot.data.save(alone(data, healthy=np.ones(len(data)), labels=None), "healthy.h5")
        return run("train healthy.h5 -o model")

    return trained


@pytest.fixture
def states(run):
    def states(data):
        lwot.data.save(alone(data), "later.h5")
        return Counter(
            record["state"] for record in json.loads(run("predict model later.h5 --json"))["records"]
        )

    return states


def with_noise(data, signals, decibels, seed):
    """Below each path's healthy RMS."""
    level = 10 ** (-decibels / 20) * np.sqrt(np.square(data.baselines[0]).mean(1, keepdims=True))
    noisy = signals + level * np.random.default_rng(seed).normal(size=signals.shape)
    return lwot.Dataset(noisy, None, data.paths, data.sampling_rate, data.frequency)


def test_a_measured_plate_with_ice(shared, run, trained, states):
    data, sweeps = lwot.load(shared / "measured/ice.npz"), np.load(shared / "measured/ice.npz")["sweep"]
    assert "blocks of time in one visit, which can show no rate under 4.8%" in trained(data[sweeps == 1])
    back, iced = data[sweeps == 2], data[sweeps > 2]
    assert states(iced) == {"damaged": 69}
    assert set(states(back)) <= {"healthy", "changed"}

    run("baseline model later.h5 " + " ".join(f"--accept {row}" for row in range(0, 96, 10)))
    assert states(back[np.arange(96) % 10 > 0])["healthy"] >= 0.95 * 86
    assert states(iced) == {"damaged": 69}


@pytest.mark.parametrize("sweep", [1, 2])
def test_that_plate_with_no_temperatures(shared, trained, states, sweep):
    data = lwot.load(shared / "measured/ice.npz").changed(temperatures=None)
    sweeps = np.load(shared / "measured/ice.npz")["sweep"]
    trained(data[sweeps == sweep][-5:])
    assert set(states(data[sweeps < 3])) == {"healthy", "changed"}
    assert states(data[sweeps > 2]) == {"damaged": 69}


def test_one_pair_may_change_its_unit_but_not_fade(shared, trained, states):
    data = lwot.load(shared / "measured/gaps.npz")
    trained(data[:4])
    for gain in (0.01, 0.085, 0.1, 0.12, 10):
        assert states(data[4].changed(signals=gain * data[4].signals)) == {"changed": 1}
    for gain in (1e-3, 1e3):
        assert states(data[4].changed(signals=gain * data[4].signals)) == states(data[4])


def test_a_measured_plate_with_gaps(shared, trained, states):
    data = lwot.load(shared / "measured/gaps.npz")
    trained(data[:4])
    assert set(states(data[4])) <= {"healthy", "changed"}
    assert set(states(data[5:])) <= {"changed", "damaged"}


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


@pytest.mark.parametrize("name", ["skin", "stiffened", "sheet"])
def test_solid_panels(shared, trained, states, name):
    data = lwot.load(shared / f"solid/{name}.npz")
    trained(with_noise(data, data.baselines.repeat(8, 0), 40, 0))
    found = states(with_noise(data, data.signals, 40, 1))
    assert found["damaged"] >= 0.9 * len(data)
    assert not found["healthy"]
    assert states(with_noise(data, data.baselines.repeat(500, 0), 40, 2))["healthy"] >= 490


@pytest.mark.parametrize("name", ["skin", "stiffened", "sheet"])
@pytest.mark.parametrize("discs", [2, 3, 5])
def test_a_larger_echo_never_gets_a_milder_state_on_some_of_the_discs(shared, name, discs):
    data, scales = lwot.load(shared / f"solid/{name}.npz"), np.geomspace(0.1, 10, 21)[:, None, None]
    first = with_noise(data, data.baselines.repeat(8, 0), 40, 0).signals
    later = with_noise(data, data.baselines, 40, 2).signals

    def on(rows, signals, **fields):
        return lwot.Dataset(
            signals[:, rows], None, data.paths[rows], data.sampling_rate, data.frequency, **fields
        )

    for chosen in combinations(range(5), discs):
        rows = np.isin(data.paths, chosen).all(1)
        model = lwot.train(None, on(rows, first, healthy=np.ones(8)))
        for number, echo in enumerate(data.signals - data.baselines):
            found = model.predict(on(rows, later + scales * echo))
            assert "unusable" not in found.states, (chosen, number)
            assert found.states == sorted(found.states, key=lambda state: state.rank), (chosen, number)
            assert all(note.count("only its paths differ") < 2 for note in found.notes)


def test_another_simulators_shell_at_30_db(shared, trained, states):
    data = lwot.load(shared / "panels/C0.npz")
    trained(with_noise(data, data.baselines.repeat(8, 0), 30, 0))
    assert states(with_noise(data, data.baselines.repeat(500, 0), 30, 1))["healthy"] >= 490
    assert not states(with_noise(data, data.signals[data.labels[:, 2] >= 0.3], 30, 2))["healthy"]


def test_each_coupon_is_judged_against_its_own_baseline(shared):
    data = lwot.load(shared / "panels/C1.npz").changed(labels=None)
    model, later = lwot.train(None, data[:20]), data[20:]
    assert "batch of coupons" in model.describe()[0]
    assert model.predict(later.changed(signals=later.baselines)).states.count("healthy") == 80
    severe = np.load(shared / "panels/C1.npz")["labels"][20:, 2] >= 0.3
    assert "healthy" not in model.predict(later[severe]).states
    with pytest.raises(lwot.InputError, match="another structure"):
        model.predict(lwot.load(shared / "panels/C0.npz"))
