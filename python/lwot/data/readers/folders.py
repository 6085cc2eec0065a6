"""Finds and opens instruments' files wherever they lie: in a folder or in a zip."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

from ...errors import InputError
from ...files import explained
from .recording import MOST_BYTES, Recording


class Files(ExitStack):
    """Treats a zip as a folder: archive.zip/inner/file.csv is a path like any other."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[Path, zipfile.ZipFile] = {}

    def under(self, folder: Path) -> Iterator[Path]:
        """Every file, in order of name, but for hidden ones."""
        paths = sorted(folder.rglob("*")) if folder.is_dir() else [folder]
        for path in filter(Path.is_file, paths):
            for file in self._members(path) if path.suffix.lower() == ".zip" else [path]:
                parts_below = file.parts[len(folder.parts) :]
                if not any(part.startswith((".", "__MACOSX")) for part in parts_below):
                    yield file

    def on_disk(self, path: Path) -> Path | None:
        """The file itself, or the zip that holds it."""
        return next(filter(Path.is_file, (path, *path.parents)), None)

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
                archive = self._archive(holder)
                name = str(PurePosixPath(*path.relative_to(holder).parts))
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

    def _members(self, path: Path) -> list[Path]:
        with explained("a zip", path):
            names = sorted(self._archive(path).namelist())
        return [path / name for name in names if not name.endswith("/")]

    def _archive(self, path: Path) -> zipfile.ZipFile:
        if path not in self._archives:
            self._archives[path] = self.enter_context(zipfile.ZipFile(path))
        return self._archives[path]
