"""The headline workloads, beside every peer."""

from .harness import Case, each_contender, measure
from .workloads import algorithm_1, algorithm_2, extractor, own_loop

TORCH = ("PyTorch", "PyTorch compiled")
PEERS = (*TORCH, "JAX")
CONVOLVING = (*PEERS, *(f"{peer}, channels last" for peer in TORCH))

CASES = [
    Case("Algorithm 1, batches 80 and 20", algorithm_1, {"batch": (20, 80)}, PEERS, (2.5, 3)),
    Case("Algorithm 1, batches of 1,024", algorithm_1, {"batch": (1024, 1024)}, PEERS, (2.5, 2)),
    Case("Extractor, forward and backward", extractor, {}, CONVOLVING, (6, 3)),
    Case("Algorithm 2, one step", algorithm_2, {}, CONVOLVING, (5, 3)),
    Case("Own loop, batches 80 and 20", own_loop, {"batch": (20, 80)}, TORCH, (2, 2)),
    Case("Own loop, batches of 1,024", own_loop, {"batch": (1024, 1024)}, TORCH, (2, 2)),
    Case("Algorithm 1, 80 and 20, 32 models", algorithm_1, {"batch": (20, 80), "models": 32}, ()),
]


@each_contender(CASES)
def test_target(benchmark, device, case, contender):
    measure(benchmark, device, case, contender, seconds=2)
