"""What every file that lwot reads or writes has in common."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

FilePath = str | os.PathLike[str]


def check_writable(path: FilePath, *inputs: FilePath) -> None:
    """Refuses an output that would fail or replace an input. Call it before long work."""
    path = Path(path)
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device, not a file")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")
    if path.exists() and any(Path(other).exists() and path.samefile(other) for other in inputs):
        raise InputError(f"cannot write {path}: it is also an input")


@contextmanager
def atomic(path: FilePath) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only once it is written and on the disk."""
    check_writable(path)
    final = Path(path).resolve()
    temporary = final.with_name(f".lwot-{secrets.token_hex(6)}.partial")
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        if final.exists():
            temporary.chmod(final.stat().st_mode)
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def reading(path: FilePath, kind: str) -> Iterator[None]:
    """Turns whatever goes wrong in reading a file into one error that names it."""
    if not Path(path).is_file():
        raise InputError(f"{path}: {'is a folder, not a file' if Path(path).is_dir() else 'no such file'}")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # each format's library raises types of its own
        raise InputError(f"{path}: cannot be read as {kind} ({type(error).__name__}: {error})") from error


def check_format(found: object, version: int, kind: str, newest: int) -> None:
    if found != kind:
        raise InputError(f"expected an {kind}, got {f'an {found}' if found else 'a file of another program'}")
    if version > newest:
        raise InputError(f"its format is version {version}, and this lwot reads up to {newest}: upgrade lwot")
