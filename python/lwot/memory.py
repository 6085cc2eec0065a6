"""Refuses work that would not fit in memory, before it starts."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from .errors import InputError

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


class _Version(NamedTuple):
    """What one version of Linux's control groups calls things."""

    subfolder: str
    limit: str
    usage: str
    cache_keys: tuple[str, str]  # of memory.stat


_VERSION_1 = _Version(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_VERSION_2 = _Version("", "memory.max", "memory.current", ("active_file", "inactive_file"))


class _Group(NamedTuple):
    """A control group with a limit, such as a container or a cluster's job."""

    folder: Path
    version: _Version
    limit: int

    def free(self) -> int:
        """The cache of files counts as free, since the kernel gives it up when asked."""
        usage = int(_text_of(self.folder / self.version.usage) or 0)
        statistics = dict(line.split() for line in _text_of(self.folder / "memory.stat").splitlines())
        cached = sum(int(statistics.get(key, 0)) for key in self.version.cache_keys)
        return max(0, self.limit - max(0, usage - cached))


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *(group.limit for group in _limiting_groups())])


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *(group.free() for group in _limiting_groups())])


def check_memory(needed: float, work: str, advice: str, free: float | None = None) -> None:
    free = free_memory() if free is None else free
    if needed > free:
        raise InputError(
            f"{work} needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free: {advice}"
        )


@cache
def _limiting_groups() -> tuple[_Group, ...]:
    installed = psutil.virtual_memory().total
    groups = []
    for folder, version in _enclosing_folders():
        limit = _text_of(folder / version.limit)
        if limit.isdigit() and int(limit) < installed:
            groups.append(_Group(folder, version, int(limit)))
    return tuple(groups)


def _enclosing_folders() -> Iterator[tuple[Path, _Version]]:
    """Those of this process's group and all above it. A container may see only its own, as the topmost."""
    for membership in _text_of(_MEMBERSHIPS).splitlines():
        _, controllers, name = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        version = _VERSION_1 if controllers else _VERSION_2
        group = Path(name.lstrip("/"))
        for enclosing in (group, *group.parents):
            yield _MOUNT / version.subfolder / enclosing, version


def _text_of(path: Path) -> str:
    """Empty on a system that has no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
