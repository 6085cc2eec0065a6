"""Times one contender at one workload, once its numbers are seen to be lwot's."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

import lwot_ext

from .peak import peak_flops

_MOST_NUMBERS = 2**20  # that are compared


class Case(NamedTuple):
    name: str
    workload: Callable
    options: dict
    peers: tuple = ("PyTorch",)
    target: tuple = (1, 1)  # the ratio to the fastest peer that is aimed at: on a CPU, and on a GPU


def each_contender(cases):
    pairs = [(case, contender) for case in cases for contender in ("lwot", *case.peers)]
    return pytest.mark.parametrize(
        ("case", "contender"), pairs, ids=[f"{case.name}: {who}" for case, who in pairs]
    )


def measure(benchmark, device, case, contender, seconds=1.0, memory=False):
    if contender == "JAX":
        pytest.importorskip("jax")
    run, numbers = set_up(case, contender, device)
    ours, expected = (run, numbers) if contender == "lwot" else set_up(case, "lwot", device)
    assert agree(numbers, expected)

    with lwot_ext.kernels_only():
        timed, rounds = ready(run, case, contender, device, seconds)
        benchmark.group, info = case.name, benchmark.extra_info
        if contender == "lwot":
            benchmark.pedantic(timed, rounds=rounds)
        else:
            # A shared machine's speed drifts within seconds, so lwot takes turns with the peer.
            our_timed, our_rounds = ready(ours, case, "lwot", device, seconds / 8)
            calls, beside = itertools.count(), []

            def take_turn():
                if next(calls) % max(5, rounds // 4) == 0:
                    beside.extend(seconds_of(our_timed) for _ in range(our_rounds))

            benchmark.pedantic(timed, setup=take_turn, rounds=rounds)
            info["lwot_beside"] = statistics.median(beside) / ours.repeats
        info.update(contender=contender, repeats=run.repeats, target=case.target[device == "cuda"])
        if run.multiply_adds:
            info["floor"] = 2 * run.multiply_adds / peak_flops(device)
        if memory:
            info["peak_bytes"] = peak_bytes(run.timed, device)


def agree(numbers, expected):
    # Adam's first steps are signs, so rounding flips a few entries outright.
    return bool((numbers - expected).norm() < 0.05 * expected.norm())


def ready(run, case, contender, device, seconds):
    """The function to time, warmed up, and how many calls of it fill `seconds`."""
    timed = run.timed
    if device == "cuda" and contender != "JAX":
        # lwot has a graph only where a peer has one too.
        rivals = case.peers if contender == "lwot" else [contender]
        in_graph = run.captured and {name.split(",")[0] for name in rivals} != {"PyTorch"}
        timed = _synchronised(_in_cuda_graph(timed) if in_graph else timed)
    return timed, int(min(2000, max(3, seconds / min(seconds_of(timed) for _ in range(2)))))


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def set_up(case, contender, device):
    torch.manual_seed(0)
    if "compiled" in contender:
        torch.compiler.reset()
    with lwot_ext.kernels_only():
        run = case.workload(contender, device, **case.options)
        numbers = torch.cat([tensor.detach().flatten() for tensor in run.checked()])
        return run, numbers[:: 1 + len(numbers) // _MOST_NUMBERS].cpu()


def _in_cuda_graph(function):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay


def _synchronised(function):
    def run():
        function()
        torch.cuda.synchronize()

    return run


def peak_bytes(function, device):
    """Beyond the inputs and the weights. lwot's scratch memory comes from torch's allocator, and counts."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        function()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(
        itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())),
        default=0,
    )
