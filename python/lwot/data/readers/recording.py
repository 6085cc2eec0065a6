"""Opens an instrument's file, by what it holds, wherever it lies: in a folder or in a zip."""

import re
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath

from ...errors import InputError
from ...files import FilePath, explained
from .channel import Channel, plain_name

MOST_BYTES = 2**31  # of a file that is read whole, or taken out of a zip

_HDF5 = b"\x89HDF\r\n\x1a\n"


class Recording(ExitStack):
    """The channels of one file. Close it when they have been read."""

    def __init__(self, path: FilePath, closing: ExitStack | None = None) -> None:
        super().__init__()
        with closing or ExitStack() as held, explained("an instrument's file"):
            self.size, self.channels = Path(path).stat().st_size, _read(Path(path), held)
            if not self.channels:
                raise InputError("it holds no signal")
            self.push(held.pop_all())

    def channel(self, wanted: str) -> Channel:
        """By its name, with or without its group and in any letter case, or by its number from 1."""
        if not wanted and len(self.channels) == 1:
            return self.channels[0]
        named = self._by_name.get(wanted) or self._by_name.get(plain_name(wanted)) or []
        numbered = (
            self.channels[int(wanted) - 1 : int(wanted)] if re.fullmatch(r"[1-9]\d{0,8}", wanted) else []
        )
        if len(named) > 1 or (named and numbered and named[0] is not numbered[0]):
            raise InputError(f"channel '{wanted}' could be more than one: write #1, #2, ... to count them")
        if counted := re.fullmatch(r"#([1-9]\d{0,8})", wanted):
            named, numbered = [], self.channels[int(counted[1]) - 1 : int(counted[1])]
        if not (named or numbered):
            names = ", ".join(channel.name for channel in self.channels[:12]) + ", ..." * (
                len(self.channels) > 12
            )
            raise InputError(f"it has no channel '{wanted}'; its {len(self.channels)} are {names}")
        return (named or numbered)[0]

    @cached_property
    def _by_name(self) -> dict[str, list[Channel]]:
        found = defaultdict(list)
        for channel in self.channels:
            for name in {channel.name, plain_name(channel.name), plain_name(channel.name.rpartition("/")[2])}:
                found[name].append(channel)
        return found


def _read(path: Path, closing: ExitStack) -> list[Channel]:
    from . import arrays, instruments, text

    with path.open("rb") as stream:
        head = stream.read(520)
    if _HDF5 in (head[:8], head[512:]):
        return arrays.read_hdf5(path, closing)
    if head.startswith(b"TDSm"):
        return instruments.read_tdms(path, closing)
    if head.startswith(b"\x93NUMPY"):
        return arrays.read_npy(path)
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is over {MOST_BYTES >> 30} GB, the most for a format that is read whole")
    if head.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
        return arrays.read_matlab_5(path)
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path)
    if b"LabVIEW Measurement" in head[:30]:
        return instruments.read_lvm(path)
    if path.suffix.lower() in (".uff", ".unv", ".uf", ".uff58", ".bunv"):
        return instruments.read_uff(path)
    return text.read_text(path)


class Files(ExitStack):
    """Treats a zip as a folder: archive.zip/inner/file.csv is a path like any other."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[Path, zipfile.ZipFile] = {}

    def under(self, folder: Path) -> Iterator[Path]:
        """Every file, in order of name, but for hidden ones."""
        for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
            if path.is_file() and path.suffix.lower() == ".zip":
                with explained("a zip", path):
                    names = sorted(self._archive(path).namelist())
                found = [path / name for name in names if not name.endswith("/")]
            else:
                found = [path] * path.is_file()
            yield from (
                own
                for own in found
                if not any(part.startswith((".", "__MACOSX")) for part in own.parts[len(folder.parts) :])
            )

    def on_disk(self, path: Path) -> Path | None:
        """The file itself, or the zip that holds it."""
        return next((own for own in (path, *path.parents) if own.is_file()), None)

    @contextmanager
    def local(self, path: Path) -> Iterator[Path]:
        """A path that any library can open."""
        holder = self.on_disk(path)
        if holder is None or (holder != path and holder.suffix.lower() != ".zip"):
            raise InputError("it is a folder, not a file" if path.is_dir() else "there is no such file")
        if holder == path:
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            with explained("a zip"):
                archive, name = self._archive(holder), str(PurePosixPath(*path.relative_to(holder).parts))
                if name not in archive.NameToInfo:
                    raise InputError(f"there is no such file in {holder.name}")
                if archive.getinfo(name).file_size > MOST_BYTES:
                    raise InputError(f"it is over {MOST_BYTES >> 30} GB: take it out of the zip")
                copy = Path(folder, "member").with_suffix(path.suffix)
                with archive.open(name) as member, copy.open("wb") as stream:
                    shutil.copyfileobj(member, stream)
            yield copy

    def open(self, path: Path) -> Recording:
        closing = ExitStack()
        return Recording(closing.enter_context(self.local(path)), closing)

    def _archive(self, path: Path) -> zipfile.ZipFile:
        if path not in self._archives:
            self._archives[path] = self.enter_context(zipfile.ZipFile(path))
        return self._archives[path]
