"""Long jobs in parts, which a cluster may share, and a folder keeps so that an interrupted job goes on."""

import hashlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .files import FilePath, atomic, reading

Progress = Callable[[float], None]  # told the fraction that is done

_CONNECT_SECONDS = 10


class Part(NamedTuple):
    compute: Callable[[Progress | None], NDArray]
    cost: float  # only its share of the whole counts
    identity: str  # all that its result depends on


def share_of(progress: Progress | None, start: float, size: float) -> Progress | None:
    """The progress of work that is `size` of the whole, from `start`."""
    return (lambda fraction: progress(round(start + fraction * size, 9))) if progress else None


@dataclass(frozen=True)
class Runner:
    """Where parts run, and where they are kept. By default here, and nowhere."""

    checkpoint: FilePath | None = None  # a folder
    scheduler: str | None = None  # the address of a Dask cluster's

    def results(
        self, parts: Sequence[Part], progress: Progress | None, one_thread: bool = False
    ) -> Iterator[tuple[int, NDArray]]:
        """Each part's number and result, as they come.

        With `one_thread`, a result does not depend on how many threads its machine has, and the parts
        share this machine's cores as processes.
        """
        if self.checkpoint:
            Path(self.checkpoint).mkdir(exist_ok=True)
        paths = [
            Path(self.checkpoint or "", f"part-{hashlib.sha256(part.identity.encode()).hexdigest()[:32]}.npy")
            for part in parts
        ]
        kept = {number for number, path in enumerate(paths) if self.checkpoint and path.exists()}
        todo = {number: part for number, part in enumerate(parts) if number not in kept}
        total, done = sum(part.cost for part in parts), 0.0

        def within(number: int) -> Progress | None:
            return share_of(progress, done / total, parts[number].cost / total)

        stored = ((number, _stored(paths[number])) for number in sorted(kept))
        for number, result in itertools.chain(stored, self._computed(todo, one_thread, within)):
            if self.checkpoint and number not in kept:
                with atomic(paths[number]) as temporary, temporary.open("wb") as stream:
                    np.save(stream, result)
            done += parts[number].cost
            if progress:
                progress(round(done / total, 9))
            yield number, result

    def _computed(
        self, parts: dict[int, Part], one_thread: bool, within: Callable[[int], Progress | None]
    ) -> Iterator[tuple[int, NDArray]]:
        import torch

        if self.scheduler and parts:
            yield from _on_cluster(self.scheduler, parts, one_thread)
        elif one_thread and (processes := min(len(parts), torch.get_num_threads())) > 1:
            import joblib

            calls = (joblib.delayed(_run)(number, part, True) for number, part in parts.items())
            yield from joblib.Parallel(
                processes, return_as="generator_unordered", max_nbytes=None, batch_size=1
            )(calls)
        else:
            yield from (_run(number, part, one_thread, within(number)) for number, part in parts.items())


def _stored(path: Path) -> NDArray:
    with reading(path, "a finished part; delete it"):
        return np.load(path, allow_pickle=False)


def _run(number: int, part: Part, one_thread: bool, progress: Progress | None = None) -> tuple[int, NDArray]:
    import torch
    from threadpoolctl import threadpool_limits

    threads = torch.get_num_threads()
    torch.set_num_threads(1 if one_thread else threads)
    try:
        with threadpool_limits(1, "blas"):
            return number, part.compute(progress)
    finally:
        torch.set_num_threads(threads)


def _on_cluster(address: str, parts: dict[int, Part], one_thread: bool) -> Iterator[tuple[int, NDArray]]:
    try:
        import distributed
    except ImportError:
        raise InputError('a scheduler needs Dask: pip install "lwot[cluster]"') from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # Each task carries its data, which scattered data would not survive the death of its worker.
        futures = [
            client.submit(partial(_run, number, part, one_thread), pure=False)
            for number, part in parts.items()
        ]
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except distributed.KilledWorker as error:
                raise InputError(
                    f"a part killed each worker that ran it, perhaps for want of memory: {error}"
                ) from error
            future.release()


def discard_parts(folder: FilePath) -> None:
    """Once the whole result is safe. Anything else in the folder stays."""
    for pattern in (f"part-{'?' * 32}.npy", "part-*.partial"):
        for path in Path(folder).glob(pattern):
            path.unlink()
    with suppress(OSError):
        Path(folder).rmdir()
