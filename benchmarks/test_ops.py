"""Each op beside eager PyTorch, on the paper's network."""

from .harness import Case, each_contender, measure
from .workloads import algorithm_1, extractor, icnn_op, update_op

CASES = [
    Case("ICNN forward, 256 rows", icnn_op, {"gradient": False, "backward": False}),
    Case("ICNN forward and backward", icnn_op, {"gradient": False, "backward": True}),
    Case("ICNN gradient", icnn_op, {"gradient": True, "backward": False}),
    Case("ICNN gradient and its backward", icnn_op, {"gradient": True, "backward": True}),
    Case("Projection of one network", update_op, {"adam": False}),
    Case("Projection of 100 networks", update_op, {"adam": False, "size": 5785600}),
    Case("Adam with the projection", update_op, {"adam": True}),
    Case("Algorithm 1, batches of 256", algorithm_1, {"batch": (256, 256)}),
    Case("Extractor, 20 records", extractor, {"batch": 20}, ("PyTorch", "PyTorch, channels last")),
]


@each_contender(CASES)
def test_op(benchmark, device, case, contender):
    measure(benchmark, device, case, contender, seconds=0.5)
