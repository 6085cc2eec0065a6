"""The steps that a GPU runs as CUDA graphs."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import lwot
from lwot.nn.replay import HostInputs
from lwot.shm import methods
from lwot.shm.methods import METHODS
from lwot.waves import simulate
from tests.helpers import QUICK, TINY, small_panel, toy_panel

REPLAYED = [name for name, method in METHODS.items() if method.replays]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def jobs():
    """For each network, (source, target, recipe). The default recipe images only where it knows the discs."""
    brief = dataclasses.replace(QUICK, steps=24, transport_iterations=4)
    data = simulate(small_panel(signal={"snr_db": 40, "samples": 400}), 40, first_order=True)
    unplaced = data.changed(transducers=None)
    paper = dataclasses.replace(TINY, steps=12, source_batch=8, target_batch=4, anneal=True, decay=0.1)
    return {
        "paper": (toy_panel(), toy_panel(seed=1, delay=0.1), paper),
        "imaging": (data[:30], data[30:], brief),
        "patterns": (unplaced[:30], unplaced[30:], brief),
    }


def trained(job, method, device="cpu"):
    source, target, recipe = job
    return lwot.train(source, target, method=method, recipe=recipe, device=device)


def estimates(model, data):
    return model.predict(data).estimates


class Uncapturable(TorchDispatchMode):
    """Collects the ops that would wait for a GPU, copy to it, or draw from a generator on the host."""

    NAMES = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "is_nonzero", "equal"}

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_number = op.overloadpacket.__name__ == "lift_fresh" and args[0].dim() == 0
        if (op.overloadpacket.__name__ in self.NAMES and not is_number) or (kwargs or {}).get("generator"):
            self.found.append(op)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("network", ["paper", "imaging", "patterns"])
@pytest.mark.parametrize("method", REPLAYED)
def test_a_step_needs_nothing_of_the_host_but_its_inputs(monkeypatch, jobs, network, method):
    watcher, watched = Uncapturable(), []

    def as_in_a_capture(step, device):
        inputs = HostInputs()

        def run(index):
            if index == 0:
                with inputs.collecting():
                    return step(index)
            watched.append(index)
            with inputs.lending(), watcher:
                losses = step(index)
            inputs.refresh()
            return losses

        return run

    monkeypatch.setattr(methods, "replayed", as_in_a_capture)
    trained(jobs[network], method)
    assert watched
    assert watcher.found == []


@needs_gpu
@pytest.mark.parametrize("network", ["paper", "imaging", "patterns"])
@pytest.mark.parametrize("method", REPLAYED)
def test_a_cuda_graph_trains_as_the_steps_themselves_do(monkeypatch, jobs, network, method):
    target = jobs[network][1]
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    actual = estimates(trained(jobs[network], method, "cuda"), target)
    assert replays
    monkeypatch.setattr(methods, "replayed", lambda step, device: step)
    np.testing.assert_allclose(actual, estimates(trained(jobs[network], method, "cuda"), target), atol=1e-5)


@needs_gpu
@pytest.mark.parametrize("network", ["paper", "imaging", "patterns"])
def test_a_model_trained_by_cuda_predicts_the_same_on_the_cpu(tmp_path, jobs, network):
    model, target = trained(jobs[network], "transport", "cuda"), jobs[network][1]
    model.save(tmp_path / "model")
    on_cpu = lwot.load_model(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(estimates(on_cpu, target), estimates(model, target), atol=1e-5)
