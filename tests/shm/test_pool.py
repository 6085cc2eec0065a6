"""Odd records among the baselines, and poor ones offered later, must not blind a detector."""

import numpy as np
import pytest
from scipy import signal

import lwot
from lwot.waves import simulate
from tests.helpers import at
from tests.shm.test_rigs import noise, records, trained

WEEKS = np.datetime64("2026-01-01", "ms") + np.arange(40) * np.timedelta64(7, "D")


@pytest.fixture(scope="module")
def clean(panel):
    return simulate(panel.varied({"signal.snr_db": None, "damage.severity": (0.1, 0.9)}), 30, seed=31)


@pytest.fixture(scope="module")
def sound(clean):
    return clean.baselines[0]


@pytest.fixture(scope="module")
def detector(clean, sound):
    return trained(clean, sound + noise(sound, 8, 0), times=WEEKS[:8])


def states(model, clean, signals, seed=1, decibels=40):
    noisy = signals + noise(clean.baselines[0], len(signals), seed, decibels)
    return model.predict(records(clean, noisy)).states


@pytest.mark.parametrize("count", [1, 12])
def test_accepting_a_reglued_disc_hides_no_damage(panel, clean, sound, detector, count):
    positions = np.array(panel.transducers.positions_mm) + [[1.5, 0], [0, 0], [0, 0]]
    moved = {
        "transducers.positions_mm": positions.tolist(),
        "signal.snr_db": None,
        "damage.severity": (0.5, 0.9),
    }
    reglued = simulate(panel.varied(moved), 10, seed=32)
    visit = records(clean, reglued.baselines[0] + noise(sound, count, 2), times=WEEKS[[20] * count])
    model = detector.with_baselines(visit, accept=visit.record_names().tolist())
    assert states(model, clean, reglued.baselines[[0] * 10]) == ["healthy"] * 10
    assert "healthy" not in states(model, clean, reglued.signals)


@pytest.mark.parametrize("dated", [False, True])
def test_a_slight_damage_among_the_first_baselines_is_named(clean, sound, detector, dated):
    """One that passes for another temperature must stay, as none is stated, but hides no other damage."""
    before = detector.predict(records(clean, clean.signals + noise(sound, 30, 1)))
    slight = np.flatnonzero(np.array(before.states) == "changed")
    assert len(slight) >= 3
    for case in slight:
        first = np.concatenate([[sound] * 7, clean.signals[[case]]]) + noise(sound, 8, 3)
        model = trained(clean, first, times=WEEKS[:8] if dated else None)
        hidden = np.flatnonzero(np.array(states(model, clean, clean.signals)) == "healthy").tolist()
        if "temperature could explain" in before.notes[case]:
            assert hidden in ([], [case])
        else:
            assert "Left out, as unlike the other healthy records: record 7." in model.describe()
            assert hidden == []


@pytest.mark.parametrize("dated", [False, True])
def test_a_slight_damage_as_one_of_two_baselines_hides_no_other(clean, sound, detector, dated):
    slight = np.flatnonzero(np.array(states(detector, clean, clean.signals)) == "changed")
    assert len(slight) >= 3
    for case in slight:
        first = np.stack([sound, clean.signals[case]]) + noise(sound, 2, 3)
        model = trained(clean, first, times=WEEKS[:2] if dated else None, temperatures=[20, 20])
        assert "healthy" not in states(model, clean, np.delete(clean.signals, case, 0))
        assert states(model, clean, clean.baselines) == ["healthy"]


@pytest.mark.parametrize("growth", [[0.5, 1], [0.25, 0.5, 0.75, 1], np.linspace(0.1, 1, 10)], ids=len)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["in order", "reversed"])
def test_a_damage_that_grows_among_the_first_baselines_is_not_learnt(clean, sound, detector, growth, order):
    sizes = np.r_[np.zeros(14), growth][:, None, None]
    found = np.flatnonzero(np.array(states(detector, clean, clean.signals)) == "damaged")
    assert len(found) >= 10
    for case in found:
        first = sound + sizes * (clean.signals[case] - sound) + noise(sound, len(sizes), 3)
        model = trained(clean, first[order], times=WEEKS[: len(sizes)][order], temperatures=[20] * len(sizes))
        assert states(model, clean, clean.signals[[case]]) != ["healthy"]
        assert states(model, clean, clean.baselines) == ["healthy"]


@pytest.fixture(scope="module")
def seasons(panel):
    """Twelve visits between 10 and 30 °C. The last three have one damage."""
    quiet = panel.varied({"signal.snr_db": None, "damage.severity": (0.8, 0.9)})
    celsius = [20, 14, 10, 12, 17, 23, 27, 30, 25, 21, 16, 13]
    visits = [at(quiet, each, 1, healthy=1).signals for each in celsius]
    return celsius, np.array([visit[1] for visit in visits]), np.array([visit[0] for visit in visits[9:]])


@pytest.mark.parametrize("stated", [True, False])
def test_seasons_are_learnt_and_a_lasting_damage_is_not(clean, seasons, stated):
    celsius, sound, damaged = seasons
    fields = {"times": WEEKS[:12], "temperatures": celsius if stated else None}
    assert len(trained(clean, sound + noise(sound[0], 12, 0), **fields).detector.pool) == 12
    model = trained(clean, np.r_[sound[:9], damaged] + noise(sound[0], 12, 0), **fields)
    assert (
        "Left out, as unlike the other healthy records: record 9, record 10, record 11." in model.describe()
    )


def test_visits_at_unstated_temperatures_are_not_coupons(clean, seasons):
    """As an import pairs them: each unmarked record with the healthy one nearest to it."""
    visits = seasons[1][[2, 0, 7]]
    marked, unmarked = (visits + noise(visits[0], 3, seed) for seed in (0, 1))
    data = records(clean, np.r_[marked, unmarked], healthy=np.arange(6) < 3)
    model = lwot.train(None, data.changed(baselines=np.r_[marked, marked]))
    assert "coupons" not in model.describe()[0]


def test_a_reglued_disc_is_named_when_the_baselines_span_temperatures(panel, clean, seasons):
    celsius, sound, _ = seasons
    model = trained(clean, sound + noise(sound[0], 12, 0), temperatures=celsius)
    for disc in range(3):
        positions = np.array(panel.transducers.positions_mm, float)
        positions[disc, 0] += 1.5
        found = model.predict(
            at(panel.varied({"transducers.positions_mm": positions.tolist()}), 20, healthy=2)
        )
        assert found.states == ["changed"] * 2
        assert all(f"transducer {disc + 1} may have moved" in note for note in found.notes)


@pytest.mark.parametrize("level", [0.2, 0.02])
@pytest.mark.parametrize(("paths", "state"), [(slice(None), "healthy"), ([0, 1, 3], "changed")])
def test_an_open_channel_behind_a_band_pass_amplifier_is_named(clean, sound, level, paths, state):
    like = lwot.Dataset(clean.baselines[:, paths], None, clean.paths[paths], 1e6, 8e4)
    signals = like.signals + noise(like.signals[0], 12, 0)
    hiss = signal.sosfilt(
        signal.butter(4, [6e4, 1e5], "bandpass", fs=1e6, output="sos"), noise(sound[0], 4, 1)
    )
    signals[8:, 0] = level * sound[0].std() * hiss / hiss.std()
    found = trained(like, signals[:8]).predict(records(like, signals[8:]))
    assert found.states == [state] * 4
    assert all("path 1 to 2" in note for note in found.notes)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_chain_of_visits_is_judged_against_its_first(clean, sound, order):
    echo = clean.signals[clean.labels[:, 2].argmax()] - sound
    visits = sound + np.array([0, 0.33, 0.67, 1, 1])[:, None, None] * echo + noise(sound, 5, 4)
    chain = records(clean, visits[order], times=WEEKS[:5][order])
    chain = chain.changed(baselines=visits[[1, 0, 1, 2, 3]][order])  # an import gives the first the second
    found = lwot.train(None, chain).predict(chain).states[order]
    assert found[0] == "healthy"
    assert "healthy" not in found[1:]
    assert found[-1] == "damaged"


@pytest.mark.parametrize("left", [0.5, 0.1, 0.05, 0.02])
def test_a_pair_that_is_blocked_is_never_healthy(clean, sound, detector, left):
    is_blocked = (np.sort(clean.paths) == [0, 1]).all(1)[:, None]
    scattered = sound[~is_blocked[:, 0]][0] * sound[0].std() / sound[~is_blocked[:, 0]][0].std()
    signals = [np.where(is_blocked, left * sound + share * scattered, sound) for share in (0, 0.1)]
    assert set(states(detector, clean, np.array(signals))) <= {"changed", "damaged"}


def test_a_path_that_is_unlike_its_baseline_leaves_the_others_as_they_were(clean, sound, detector):
    signals = sound + noise(sound, 1, 1)
    before = detector.predict(records(clean, signals)).path_scores
    signals[0, 0] = np.interp(0.98 * np.arange(400), np.arange(400), signals[0, 0])
    after = detector.predict(records(clean, signals)).path_scores
    assert after[0, 0] > 0.05
    np.testing.assert_allclose(after[0, 1:], before[0, 1:], atol=1e-4)


@pytest.mark.parametrize("decibels", [34, 30, 26, 22])
def test_more_noise_never_makes_damage_healthy(clean, detector, decibels):
    is_found = np.array(states(detector, clean, clean.signals)) == "damaged"
    assert "healthy" not in states(detector, clean, clean.signals[is_found], decibels=decibels)


@pytest.mark.filterwarnings("error")
def test_a_reading_off_the_scale_loses_one_path_and_keeps_the_record_out(clean, sound, detector):
    signals = sound + noise(sound, 1, 5)
    signals[0, 0, 200] = 9.9e37
    data = records(clean, signals)
    predictions = detector.predict(data)
    assert (predictions.states, predictions.notes) == (["healthy"], ["path 1 to 2 is clipped, and left out"])
    with pytest.raises(lwot.InputError, match="clipped"):
        detector.with_baselines(data)
