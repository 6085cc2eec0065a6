"""Long jobs in parts, which a folder keeps so that an interrupted job goes on."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .files import FilePath, atomic, reading

Progress = Callable[[float], None]  # told the fraction that is done


class Part(NamedTuple):
    compute: Callable[[Progress | None], NDArray]
    cost: float  # only its share of the whole counts
    identity: str  # all that its result depends on


def share_of(progress: Progress | None, start: float, size: float) -> Progress | None:
    """The progress of work that is `size` of the whole, from `start`."""
    return (lambda fraction: progress(start + fraction * size)) if progress else None


def run_parts(parts: Sequence[Part], folder: FilePath | None, progress: Progress | None) -> Iterator[NDArray]:
    """Each part's result, in order: from the folder if it is there, and otherwise computed and put there."""
    total, done = sum(part.cost for part in parts), 0.0
    if folder:
        Path(folder).mkdir(exist_ok=True)
    for part in parts:
        path = Path(folder or "", f"part-{hashlib.sha256(part.identity.encode()).hexdigest()[:32]}.npy")
        if folder and path.exists():
            with reading(path, "a finished part; delete it"):
                result = np.load(path, allow_pickle=False)
        else:
            result = part.compute(share_of(progress, done / total, part.cost / total))
            if folder:
                with atomic(path) as temporary, temporary.open("wb") as stream:
                    np.save(stream, result)
        done += part.cost
        if progress:
            progress(done / total)
        yield result


def discard_parts(folder: FilePath) -> None:
    """Once the whole result is safe. Anything else in the folder stays."""
    for pattern in (f"part-{'?' * 32}.npy", "part-*.partial"):
        for path in Path(folder).glob(pattern):
            path.unlink()
    with suppress(OSError):
        Path(folder).rmdir()
