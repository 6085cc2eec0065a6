"""Each op beside eager PyTorch, on the paper's network."""

from .harness import Case, each_contender, measure
from .workloads import adam_step, algorithm_1, extractor, icnn_op, inversion, projection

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
]


@each_contender(CASES)
def test_op(benchmark, device, case, contender):
    measure(benchmark, device, case, contender, seconds=0.4)
