"""How a monitor was made, for its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

import lwot

from ..data import Dataset
from .job import Job
from .location.locator import Locator
from .location.validation import Study

_MOST_POINTS = 300


@dataclass(frozen=True)
class Provenance:
    seed: int
    versions: dict[str, str]
    data: dict[str, str]  # each data set's size and checksum
    notes: tuple[str, ...]
    twin_fit: float | None  # the correlation of the calibrated twin with a healthy record
    transducers: tuple[tuple[float, ...], ...] | None
    teacher: str | None = None  # "twin", "source" or "target"
    validation: dict[str, float] = field(
        default_factory=dict
    )  # the held-out MSE of each method that was tried

    @classmethod
    def of(
        cls, job: Job, notes: Sequence[str], twin_fit: float | None, transducers: np.ndarray | None
    ) -> "Provenance":
        versions = {"lwot": lwot.__version__, "torch": str(torch.__version__), "numpy": np.__version__}
        data = {
            name: fingerprint(own)
            for name, own in (("source", job.source), ("target", job.target))
            if own is not None
        }
        places = None if transducers is None else tuple(map(tuple, transducers.tolist()))
        return cls(int(job.seed), versions, data, tuple(dict.fromkeys(notes)), twin_fit, places)


def fingerprint(data: Dataset) -> str:
    return f"{len(data)} records, {len(data.labelled())} labelled, SHA-256 {data.checksum()[:12]}"


@torch.no_grad()
def features_of(network: Locator, study: Study) -> dict[str, Tensor]:
    """Of the source, and of the target before and after any transport, on their two principal axes."""
    models, sides = len(network.first.weight), {}
    for name, examples in (("source", study.source), ("target", study.target)):
        if examples and len(examples.labels):
            x, y = (own[:: -(-len(own) // _MOST_POINTS)].to(study.device) for own in examples)
            sides[name] = network.eval().f(x.expand(models, *x.shape), None, y.expand(models, *y.shape))
    if network.psi and "target" in sides:
        sides["moved"] = network.moved(sides["target"])
    points = torch.cat([own[0] for own in sides.values()]).cpu()
    axes = torch.linalg.eigh(points.T.cov(correction=0))[1][:, [-1, -2]]
    return {name: (own[0].cpu() - points.mean(0)) @ axes for name, own in sides.items()}
