"""Each op beside eager PyTorch, on the paper's network."""

from .harness import Case, each_contender, measure
from .workloads import (
    adam_step,
    algorithm_1,
    extractor,
    icnn_op,
    inversion,
    overlap,
    projection,
    sinkhorn,
    softmin,
)

CASES = [
    Case("ICNN forward, 256 rows", icnn_op, {"gradient": False, "backward": False}),
    Case("ICNN forward and backward", icnn_op, {"gradient": False, "backward": True}),
    Case("ICNN gradient", icnn_op, {"gradient": True, "backward": False}),
    Case("ICNN gradient and its backward", icnn_op, {"gradient": True, "backward": True}),
    Case("Inverse of the gradient", inversion, {}),
    Case("Projection of one network", projection, {}),
    Case("Projection, widths of 1,024", projection, {"hidden": (1024,) * 4}),
    Case("Adam with the projection", adam_step, {}),
    Case("Algorithm 1, batches of 256", algorithm_1, {"batch": (256, 256)}),
    Case("Extractor, 20 records", extractor, {"batch": 20}, ("PyTorch", "PyTorch, channels last")),
    Case("Sinkhorn, 1,000 points", sinkhorn, {"points": 1000, "in_logarithms": False}),
    Case("Soft minimum, 20,000 points of 3", softmin, {"points": 20000, "dim": 3}),
    Case("Soft minimum, 4,000 points of 64", softmin, {"points": 4000, "dim": 64}),
    Case("Overlap of wave fields", overlap, {}),
]


@each_contender(CASES)
def test_op(benchmark, device, case, contender):
    measure(benchmark, device, case, contender, seconds=0.4)
