import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import lwot
import lwot_ext
from lwot.nn import ICNN, stack
from lwot.shm.batches import Batches, Examples
from lwot.shm.evaluation import score, split
from lwot.shm.methods import METHODS, algorithm_2
from lwot.shm.paper.network import Network
from tests.helpers import TINY, assert_near, changed, toy_panel

SOURCE, TARGET = toy_panel(100), toy_panel(30, seed=1, delay=0.1)
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def model():
    return lwot.train(SOURCE, TARGET, recipe=TINY)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns(device, method):
    with lwot_ext.kernels_only():
        model = lwot.train(SOURCE, TARGET, method=method, recipe=replace(TINY, steps=600), device=device)
    unseen = toy_panel(seed=2, delay=0 if method == "source-only" else 0.1)
    assert score(model, unseen).mse < 0.025  # guessing gives 0.083


def test_algorithm_2_follows_the_paper():
    """Against its eight lines in float64, with autograd and torch's Adam."""
    recipe = replace(
        TINY, dropout=0.0, transport_weight=0.3, target_weight=0.7, map_rate=2e-3, potential_rate=1e-3
    )
    source, target = (Examples(torch.randn(n, 1, 40), torch.rand(n, 2)) for n in (9, 5))
    net = Network(recipe, 40, 2, adapted=True)
    net.psi.weights.data.add_(0.01)  # off zero, where rounding would decide Adam's first step
    ours, generator = stack([net]), torch.Generator()
    batches = Batches([[source, target]], (9, 5), [generator], torch.device("cpu"))
    phi = ICNN(8, recipe.hidden, generator=generator.clone_state()).double()
    step = algorithm_2(ours, batches, recipe)

    psi, (xs, ys), (xt, yt) = net.double().psi, *([t.double() for t in side] for side in (source, target))
    players = [(net.theta(), recipe.rate), (psi.parameters(), 2e-3), (phi.parameters(), 1e-3)]
    optimisers = [torch.optim.Adam(*player) for player in players]

    def descend(player, loss):
        optimisers[player].zero_grad()
        loss.backward()
        optimisers[player].step()
        for potential in (psi, phi):
            potential.weights.data[potential.convex_start :].clamp_(min=0)

    def j(zs, zt):
        return (phi(psi.gradient(zt)) - (zt * psi.gradient(zt)).sum(1)).mean() - phi(zs).mean()

    for t in range(6):
        zs, zt = net.f(xs), net.f(xt)
        w2 = j(zs, zt) + zs.square().sum(1).mean() / 2 + zt.square().sum(1).mean() / 2
        loss = (net.g(zs) - ys).square().mean() + 0.7 * (net(xt) - yt).square().mean() + 0.3 * w2
        descend(0, loss)
        zs, zt = net.f(xs).detach(), net.f(xt).detach()
        descend(1, j(zs, zt))
        for _ in range(4):
            descend(2, -j(zs, zt))
        assert step(t).item() == pytest.approx(loss.item(), rel=1e-3)
    assert_near(ours(target.inputs[None])[0], net(xt), 1e-3)


def test_the_same_seed_gives_the_same_file(tmp_path, device):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        lwot.train(SOURCE, TARGET, seed, recipe=lwot.Recipe(steps=3), device=device).save(tmp_path / name)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_a_model_does_not_depend_on_its_companions():
    recipe, other = replace(TINY, steps=5), toy_panel(25, seed=5)
    jobs = [
        lwot.Job(SOURCE, data, seed, name, recipe)
        for data in (TARGET, other)
        for seed in (0, 1)
        for name in METHODS
    ]
    fractions = []
    together = lwot.train_many(jobs, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    for job, model in list(zip(jobs, together, strict=True))[-7:]:
        np.testing.assert_allclose(model.predict(other), lwot.train_many([job])[0].predict(other), atol=1e-4)


@pytest.mark.parametrize(("paths", "samples", "labels"), [(1, 20, 1), (5, 333, 4)])
def test_any_paths_samples_and_labels(paths, samples, labels):
    random = np.random.default_rng(0)
    signals, values = random.normal(size=(6, paths, samples)), random.normal(size=(6, labels))
    values[2], values[[0, 1, 3, 4, 5], 0] = np.nan, 7.0
    data = lwot.Dataset(signals, signals[::-1], [[0, i + 1] for i in range(paths)], 1.0, labels=values)
    predicted = lwot.train(None, data, recipe=lwot.Recipe(steps=2)).predict(data)
    assert np.isfinite(predicted.labels).all()
    assert predicted.labels.shape == (6, labels)
    assert (predicted["label_0"] == 7).all()


def test_predictions_ignore_gain_order_batch_and_extra_samples(model):
    def longer(records):
        return np.pad(1000 * records[:, ::-1], ((0, 0), (0, 0), (0, 9)), constant_values=5)

    other = changed(
        TARGET, signals=longer(TARGET.signals), baselines=longer(TARGET.baselines), paths=TARGET.paths[::-1]
    )
    np.testing.assert_allclose(model.predict(other), model.predict(TARGET), atol=1e-5)
    np.testing.assert_allclose(model.predict(TARGET[3]), model.predict(TARGET).labels[3:4], atol=1e-5)


def test_labels_are_matched_by_name(model):
    swapped = changed(
        TARGET,
        labels=TARGET.labels[:, ::-1],
        label_names=["Severity", "X"],
        label_ranges=TARGET.label_ranges[::-1],
    )
    np.testing.assert_array_equal(
        lwot.train(SOURCE, swapped, recipe=TINY).predict(TARGET), model.predict(TARGET)
    )


def test_a_dead_path_is_named_and_not_judged(model):
    signals = TARGET.signals.copy()
    signals[4, 1] = 0
    predictions = model.predict(changed(TARGET, signals=signals))
    assert predictions.notes[3:5] == ["", "no signal on the path [0, 2]"]
    assert np.flatnonzero(np.isnan(predictions["x"])).tolist() == [4]
    with pytest.raises(lwot.InputError, match="record 4 of the target has no signal"):
        lwot.train(SOURCE, changed(TARGET, signals=signals), recipe="paper")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (changed(TARGET, sampling_rate=2e6), "expected 1000000 Hz, got 2000000 Hz"),
        (changed(TARGET, frequency=5e4), "100000 Hz, .* 50000 Hz"),
        (toy_panel(samples=70), "at least 80 samples, got 70"),
        (changed(TARGET, paths=[[0, 1], [0, 2], [2, 1]]), "needed: 2 to 3$"),
    ],
)
def test_unsuitable_data_is_refused(model, data, message):
    with pytest.raises(lwot.InputError, match=message):
        model.predict(data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": None, "method": "Fine_Tuning"}, "fine-tuning needs a source"),
        ({"target": changed(TARGET, labels=None)}, "target has no labelled records"),
        ({"target": changed(TARGET, label_names=["x", "y"])}, "labels differ"),
        ({"source": changed(SOURCE, label_names=["x", "Time"])}, "cannot be named 'Time'"),
        ({"target": "C1.npz"}, "Dataset"),
        ({"method": "magic"}, "choose from source-only"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_jobs_are_named(arguments, message):
    with pytest.raises(lwot.InputError, match=message):
        lwot.train(**{"source": SOURCE, "target": TARGET, "recipe": "paper"} | arguments)


def test_divergence_raises():
    with pytest.raises(lwot.DivergenceError):
        lwot.train(SOURCE, TARGET, recipe=replace(TINY, rate=1e30))


def test_model_file(model, tmp_path):
    path = tmp_path / "model"
    model.save(path)
    loaded = lwot.load_model(path)
    assert loaded.setup == model.setup
    np.testing.assert_array_equal(loaded.predict(TARGET), model.predict(TARGET))

    whole = path.read_bytes()
    loaded.network.output.bias.fill_(float("nan"))
    with pytest.raises(lwot.DivergenceError):
        loaded.save(path)
    assert path.read_bytes() == whole

    newer = safetensors.torch.save(
        {"a": torch.ones(1)}, {"lwot": json.dumps({"format": "lwot model", "version": 99})}
    )
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for broken, message in ((whole[:-1], "cannot be read"), (flipped, "checksum"), (newer, "version 99")):
        path.write_bytes(broken)
        with pytest.raises(lwot.InputError, match=message):
            lwot.load_model(path)


def test_files_of_version_1_still_open():
    expected = json.loads((STORED / "expected-v1.json").read_text())
    data = lwot.load(STORED / "data-v1.h5")
    np.testing.assert_allclose(data.signals, toy_panel(3).signals, atol=1e-6)
    np.testing.assert_allclose(
        lwot.load_model(STORED / "model-v1.safetensors").predict(data), expected["model"], atol=1e-5
    )
    transport = lwot.ot.NeuralTransport.load(STORED / "map-v1.safetensors")
    np.testing.assert_allclose(transport.transform(data.labels), expected["map"], atol=1e-5)


def test_splits_keep_a_damage_case_together():
    first = split(SOURCE, None, 0.8, 0, "")
    np.testing.assert_array_equal(first.train.labels, SOURCE.labels[:80])
    repeated = SOURCE[np.tile(np.arange(20), 3)]
    for seed in range(3):
        train, test = split(repeated, 5, 0.2, seed, "")
        assert (len(train), len(test)) == (15, 45)
        assert not set(train.labels[:, 0]) & set(test.labels[:, 0])


def test_a_structure_as_its_own_target_is_not_tested_on_training_records():
    transfer = lwot.evaluate(SOURCE, {"self": SOURCE}, seeds=1, methods=["mixed"], recipe=TINY)["self"]
    np.testing.assert_array_equal(transfer.trials["mixed"][0].target.true, SOURCE.labels[80:])


def test_scores_of_a_model_that_guesses_the_middle():
    corners = changed(TARGET[:2], labels=[[0.1, 0.2], [0.5, 0.6]], label_names=["x", "y"])
    model = lwot.train(None, corners, recipe=replace(TINY, steps=1))
    for parameter in model.network.output.parameters():
        parameter.zero_()
    result = score(model, corners)
    assert result.mse == pytest.approx(0.75 / 4)
    assert result.error_mm == pytest.approx((np.hypot(200, 400) + 200) / 2)
