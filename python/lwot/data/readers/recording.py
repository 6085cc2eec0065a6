"""Opens an instrument's file by what it holds, and finds its channels by name or number."""

import re
from collections import defaultdict
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ...files import FilePath, explained
from .channel import Channel, plain_name

MOST_BYTES = 2**31  # of a file that is read whole, or taken out of a zip

_HDF5 = b"\x89HDF\r\n\x1a\n"
_NUMBER = re.compile(r"(#?)([1-9]\d{0,8})")
_MOST_NAMES = 12  # in a message


class Recording(ExitStack):
    """The channels of one file. Close it when they have been read."""

    def __init__(self, path: FilePath, closing: ExitStack | None = None) -> None:
        super().__init__()
        with closing or ExitStack() as held, explained("an instrument's file"):
            self.size = Path(path).stat().st_size
            self.channels = _read(Path(path), held)
            if not self.channels:
                raise InputError("it holds no signal")
            if all(channel.fault for channel in self.channels):
                self.channels[0].check()
            self.push(held.pop_all())

    def channel(self, wanted: str) -> Channel:
        """By its name, with or without its groups and in any letter case, or by its number from 1."""
        found = self._matching(wanted)
        if len(found) > 1:
            raise InputError(f"channel '{wanted}' could be more than one: write #1, #2, ... to count them")
        if not found:
            names = [channel.name for channel in self.channels[:_MOST_NAMES]]
            if len(self.channels) > _MOST_NAMES:
                names.append("...")
            raise InputError(f"it has no channel '{wanted}'; its {len(self.channels)} are {', '.join(names)}")
        found[0].check()
        return found[0]

    def _matching(self, wanted: str) -> list[Channel]:
        if not wanted and len(self.channels) == 1:
            return self.channels
        numbered = []
        if number := _NUMBER.fullmatch(wanted):
            numbered = self.channels[int(number[2]) - 1 : int(number[2])]
            if number[1]:
                return numbered
        named = self._by_name.get(wanted) or self._by_name.get(plain_name(wanted)) or []
        return named + [channel for channel in numbered if not any(channel is other for other in named)]

    @cached_property
    def _by_name(self) -> dict[str, list[Channel]]:
        found = defaultdict(list)
        for channel in self.channels:
            parts = channel.name.split("/")
            endings = {plain_name("/".join(parts[first:])) for first in range(len(parts))}
            for name in {channel.name, *endings}:
                found[name].append(channel)
        return found


def is_hdf5(head: bytes) -> bool:
    """From a file's first 520 bytes or more. MATLAB puts 512 of its own before the signature."""
    return _HDF5 in (head[:8], head[512:520])


def check_can_be_read_whole(path: Path) -> None:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is over {MOST_BYTES >> 30} GB, the most for a format that is read whole")


def _read(path: Path, closing: ExitStack) -> list[Channel]:
    from . import containers, lvm, matlab, tdms, text, uff, workbook

    with path.open("rb") as stream:
        head = stream.read(520)
    suffix = path.suffix.lower()
    if head[512:] == _HDF5 and (head.startswith(b"MATLAB") or suffix == ".mat"):
        return matlab.read_matlab_7_3(path, closing)
    if is_hdf5(head):
        return containers.read_hdf5(path, closing)
    if head.startswith(b"TDSm"):
        return tdms.read_tdms(path, closing)
    if head.startswith(b"\x93NUMPY"):
        return containers.read_npy(path)
    if not head:
        raise InputError("it is empty, with no rows of plain numbers or any other signal")
    check_can_be_read_whole(path)
    if head.startswith(b"MATLAB") or suffix == ".mat":
        return matlab.read_matlab_5(path)
    if head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:12] == b"WAVE":
        return containers.read_wav(path)
    if suffix == ".npz":
        return containers.read_npz(path)
    if suffix in (".xlsx", ".xlsm"):
        return workbook.read_workbook(path)
    if suffix in (".xls", ".xlsb", ".ods"):
        raise InputError(f"lwot does not read {suffix}: save it as xlsx or CSV")
    if b"LabVIEW Measurement" in head[:30]:
        return lvm.read_lvm(path)
    if suffix in (".uff", ".unv", ".uf", ".uff58", ".bunv"):
        return uff.read_uff(path)
    return text.read_text(path)
