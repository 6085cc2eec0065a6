"""Refuses work that would not fit in memory, before it starts."""

from pathlib import Path

import psutil

from .errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def total_memory() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(psutil.virtual_memory().total, int(limit) if limit.isdigit() else 2**63)


def check_memory(needed: float, work: str, advice: str, free: float | None = None) -> None:
    free = min(psutil.virtual_memory().available, total_memory()) if free is None else free
    if needed > free:
        raise InputError(
            f"{work} needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free: {advice}"
        )
