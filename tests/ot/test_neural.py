import runpy

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import lwot
import lwot_ext
from lwot.ot import NeuralTransport, stopping
from tests.helpers import GaussianPair

ALGORITHM_1 = {"map_steps": 4, "potential_steps": 1, "start": "identity"}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("options", [ALGORITHM_1, {"start": "identity"}, {}], ids=str)
def test_recovers_a_gaussian_map(device, options):
    pair = GaussianPair()
    x, y = pair.source(20000), pair.target(20000)
    with lwot_ext.kernels_only():
        ot = NeuralTransport(4, (32, 16)).fit(x, y, steps=2000, device=device, **options)
        assert pair.l2_uvp(ot.transform) < 1
        assert ot.w2_squared(x, y) == pytest.approx(pair.w2_squared(), rel=0.03)
        np.testing.assert_allclose(ot.inverse(ot.transform(x[:500])), x[:500], atol=0.02)


@pytest.mark.parametrize("dim", [2, 4, 8, 16, 32, 64, 128])
def test_algorithm_1_halves_the_linear_maps_error_on_the_benchmark(shared, device, dim):
    pairs = runpy.run_path(shared / "w2_benchmark" / "pairs.py")
    pair = pairs["Pair"](dim)
    x, y = pair.source(2**15), pair.target(2**15)
    with lwot_ext.kernels_only():
        ot = NeuralTransport(dim).fit(x, y, steps=3000, device=device, **ALGORITHM_1)
    assert pair.l2_uvp(ot.transform) < pair.l2_uvp(pairs["linear_map"](x, y)) / 2


def test_the_defaults_stop_before_they_overfit():
    pair, fractions = GaussianPair(32), []
    ot = NeuralTransport(32).fit(pair.source(8192), pair.target(8192), progress=fractions.append)
    assert pair.l2_uvp(ot.transform) < 0.5  # the whole schedule ends at 2.6
    assert fractions[-2] < 0.8
    assert fractions[-1] == 1


def test_stopping_waits_for_a_leap_to_fall_back(monkeypatch):
    values = iter([126, 107, 120, 113, 110, 109, 108, 104, 105, 106, 107, 108])
    monkeypatch.setattr(
        stopping, "semi_dual", lambda *_: (torch.full((3,), 1.0 * next(values)), torch.zeros(3))
    )
    psi = lwot.nn.ICNN(1, (1,)).requires_grad_(False)
    rule, verdicts = stopping.EarlyStopping(psi, psi, None, None), []
    for check in range(1, 12):
        psi.weights.fill_(check)
        verdicts.append(rule.should_stop())
    rule.restore()
    assert verdicts == [False] * 10 + [True]
    assert psi.weights[0] == 7


def test_in_one_dimension_the_map_matches_quantiles(random):
    x = random.uniform(size=3000)
    y = np.concatenate([random.normal(-2, 0.5, 1000), random.normal(2, 1, 2000)])
    ot = NeuralTransport(1, (32, 16)).fit(x, y)
    levels = np.array([0.1, 0.2, 0.5, 0.7, 0.9])
    np.testing.assert_allclose(ot.transform(np.quantile(x, levels)), np.quantile(y, levels), atol=0.1)
    assert ot.w2_squared(x, y) == pytest.approx(np.square(np.sort(x) - np.sort(y)).mean(), rel=0.01)


def test_w2_is_just_below_that_of_the_exact_assignment(random):
    x, angle = random.normal(size=(800, 2)), random.uniform(0, 2 * np.pi, 800)
    y = 3 * np.stack([np.cos(angle), np.sin(angle)], 1) + 0.1 * random.normal(size=(800, 2)) + 1
    ot = NeuralTransport(2, (32, 16)).fit(x, y)
    for a, b in ((x, y), (x[:400] + 0.1, y[:400])):
        cost = np.square(a[:, None] - b).sum(-1)
        assert 0.97 < ot.w2_squared(a, b) / cost[linear_sum_assignment(cost)].mean() < 1.0001


def test_direction_survives_saving(random, tmp_path):
    ot = NeuralTransport(1, (16, 8)).fit(random.normal(size=(8000, 1)), random.normal(3, 2, (8000, 1)), 500)
    ot.save(tmp_path / "map")
    loaded, x = NeuralTransport.load(tmp_path / "map"), np.array([[-1.0], [0], [1]])
    np.testing.assert_array_equal(loaded.transform(x), ot.transform(x))
    np.testing.assert_allclose(loaded.transform(x), [[1], [3], [5]], atol=0.15)
    np.testing.assert_allclose(loaded.inverse(loaded.transform(x)), x, atol=1e-3)


@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin_do_not_matter(scale, shift):
    pair = GaussianPair()
    x, y = pair.source(8000), pair.target(8000)
    ot = NeuralTransport(4, (16,)).fit(x * scale + shift, y / scale - shift, steps=300)
    assert pair.l2_uvp(lambda points: (ot.transform(points * scale + shift) + shift) * scale) < 1


def test_constant_features_and_few_samples_stay_finite(random):
    for x, y in [
        (random.normal(size=(20, 64)), random.normal(size=(80, 64))),
        (random.normal(size=(200, 3)) * [1, 1, 0], random.normal(size=(200, 3)) * [1, 0, 0] + 5),
        (np.ones((1, 2)), np.zeros((1, 2))),
    ]:
        mapped = NeuralTransport(x.shape[1], (16,)).fit(x, y).transform(x)
        np.testing.assert_allclose(mapped.mean(0), y.mean(0), atol=0.1)


def test_results_have_the_type_of_the_input(random):
    ot = NeuralTransport(2, (8,)).fit(random.normal(size=(50, 2)).tolist(), torch.randn(40, 2), 5, (7, 9))
    assert ot.transform(np.ones((3, 2), np.float32)[::-1]).dtype == np.float32
    assert ot.transform([[1, 2]]).dtype == np.float64
    assert ot.inverse(torch.ones(0, 2)).shape == (0, 2)
    assert not ot.transform(torch.ones(3, 2)).requires_grad
    jacobian = torch.autograd.functional.jacobian(ot.transform, torch.ones(1, 2)).squeeze()
    torch.testing.assert_close(jacobian, jacobian.T)


def test_the_seed_alone_decides_the_map(random, threads):
    x, y = random.normal(size=(2, 500, 3))
    threads(2)
    first, second, other = (NeuralTransport(3, seed=seed).fit(x, y, 30).transform(x) for seed in (1, 1, 2))
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_divergence_raises_and_keeps_the_earlier_map(random, rate):
    x, y = random.normal(size=(2, 100, 2))
    ot = NeuralTransport(2, (8, 8)).fit(x, y, 10)
    before = ot.transform(x)
    with pytest.raises(lwot.DivergenceError):
        ot.fit(x, y, 50, rate=rate)
    assert np.array_equal(ot.transform(x), before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.ones((5, 3))}, r"x to be real with shape \(n, 2\), got .* \(5, 3\)"),
        ({"y": [[0, 0], [1, np.nan]]}, "row 1 of y holds NaN"),
        ({"y": np.ones((0, 2))}, "y has no rows"),
        ({"batch_size": (1, 2, 3)}, "batch_size"),
        ({"map_steps": 0}, "map_steps to be at least 1, got 0"),
        ({"start": "zero"}, "got 'zero'"),
        ({"device": "cuda:99"}, "this machine has cpu"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(lwot.InputError, match=message):
        NeuralTransport(2).fit(**{"x": np.eye(2), "y": np.eye(2)} | arguments)
