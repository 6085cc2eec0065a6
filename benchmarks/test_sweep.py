"""Time and peak memory beside eager PyTorch, far from the paper's sizes. It needs --sweep."""

import pytest

from .harness import Case, each_contender, measure
from .workloads import HIDDEN, algorithm_1, extractor, icnn_op

# dimension, hidden widths, batch: one at a time, then the corners
NETWORKS = [
    *((dim, HIDDEN, 256) for dim in (2, 19, 512)),
    *((64, (width,) * 3, 256) for width in (16, 37, 300, 1024)),
    *((64, HIDDEN, batch) for batch in (1, 7, 4096, 65536)),
    (2, (16, 16), 1),
    (2, (16, 16), 65536),
    (512, (16, 16), 4096),
    (512, (1024, 1024), 1),
    (512, (1024, 1024), 2048),
]
# records, channels, samples
SIGNALS = [
    (100, 1, 100),
    (1, 1, 100),
    (1, 1, 6024),
    (1, 1, 100000),
    (16, 1, 100000),
    (32, 6, 502),
    (32, 37, 3001),
    (32, 132, 100),
    (8, 132, 13108),
    (1, 132, 100000),
]


def cases():
    for dim, hidden, batch in NETWORKS:
        size, options = (
            f"dim {dim}, widths {'-'.join(map(str, hidden))}, batch {batch}",
            {"dim": dim, "hidden": hidden},
        )
        yield Case(
            f"Forward, {size}", icnn_op, options | {"batch": batch, "gradient": False, "backward": False}
        )
        yield Case(
            f"Gradient and backward, {size}",
            icnn_op,
            options | {"batch": batch, "gradient": True, "backward": True},
        )
        yield Case(f"Algorithm 1, {size}", algorithm_1, options | {"batch": (batch, batch)})
    for batch, channels, length in SIGNALS:
        options = {"batch": batch, "channels": channels, "length": length}
        yield Case(
            f"Extractor, {batch} × {channels} × {length}",
            extractor,
            options,
            ("PyTorch", "PyTorch, channels last"),
        )


@each_contender(list(cases()))
def test_sweep(benchmark, pytestconfig, device, case, contender):
    if not pytestconfig.getoption("sweep"):
        pytest.skip("needs --sweep")
    measure(benchmark, device, case, contender, seconds=0.2, memory=True)
