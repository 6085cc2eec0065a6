"""What every file that lwot reads or writes has in common."""

import errno
import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path

from .errors import InputError

FilePath = str | os.PathLike[str]

_LOCK_SECONDS = 60
# With more code pages to choose from, a lone µ or ñ is often taken for another alphabet's letter.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "cp932", "gb18030")
# The bytes of "çà" are also those of "за". Among these words, chardet takes such a word for Western.
_WESTERN_WORDS = b"file,channel,record,actuator,sensor,healthy,temperature"
# In these code pages, a byte below @ is no part of any common letter.
_BETWEEN_WORDS = bytes(byte for byte in range(ord("@")) if byte != ord("\n"))
_TO_SPACES = bytes.maketrans(_BETWEEN_WORDS, b" " * len(_BETWEEN_WORDS))
_PLAIN_CHARACTERS = str.maketrans(
    {
        "\r": "\n",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{MINUS SIGN}": "-",
        "\N{LEFT DOUBLE QUOTATION MARK}": '"',
        "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
    }
)


def check_writable(path: FilePath, *inputs: FilePath) -> None:
    """Refuses a path that cannot be written, or is one of the inputs."""
    path = Path(path)
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    with suppress(FileNotFoundError):
        path.stat()  # which raises for a loop of links, or a name that is too long
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device, not a file")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")
    if path.exists() and any(Path(other).exists() and path.samefile(other) for other in inputs):
        raise InputError(f"cannot write {path}: it is also an input")


def is_read_only(path: Path) -> bool:
    """Also to an administrator, whom the system would let write."""
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


@contextmanager
def atomic(path: FilePath) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only once it is written and on the disk."""
    check_writable(path)
    final = Path(path).resolve()
    temporary = final.with_name(f"{final.name[:60]}.{secrets.token_hex(4)}.partial")
    try:
        yield temporary
        with temporary.open("r+b") as written:  # Windows syncs only a file that is open for writing
            os.fsync(written.fileno())
        if final.exists():
            mode = final.stat().st_mode
            temporary.chmod(mode)
            if os.name == "nt":  # which does not replace a read-only file
                final.chmod(mode | stat.S_IWRITE)
        temporary.replace(final)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"cannot write {path}: {error.strerror}. Any earlier file is unchanged") from error
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: FilePath) -> Iterator[None]:
    """For reading a file and then replacing it. Another process that does so waits its turn."""
    import filelock

    check_writable(path)
    final = Path(path).resolve()
    try:
        with filelock.FileLock(final.with_name(f".{final.name[:60]}.lock"), timeout=_LOCK_SECONDS):
            yield
    except filelock.Timeout as error:
        raise InputError(
            f"cannot write {path}: another command has been changing it for {_LOCK_SECONDS} s"
        ) from error


@contextmanager
def reading(path: FilePath, kind: str) -> Iterator[None]:
    """Turns whatever goes wrong in reading a file into one error that names it."""
    if not Path(path).is_file():
        raise InputError(f"{path}: {'is a folder, not a file' if Path(path).is_dir() else 'no such file'}")
    with explained(kind, path):
        yield


@contextmanager
def explained(kind: str, path: FilePath | None = None) -> Iterator[None]:
    prefix = f"{path}: " if path else ""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from error
    except Exception as error:  # each format's library raises types of its own
        raise InputError(f"{prefix}cannot be read as {kind} ({type(error).__name__}: {error})") from error


def decoded(content: bytes) -> str:
    """The text of a file in Unicode, or in Windows' Western, Cyrillic, Japanese or Chinese code page."""
    import chardet

    sample = _sample_of(content)
    found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)
    try:
        return content.decode(found["encoding"] or "utf-8")  # control characters leave it unnamed
    except UnicodeDecodeError as error:
        raise InputError("it is not text in a known encoding: if it is text, save it as UTF-8") from error


def _sample_of(content: bytes) -> bytes:
    """Each word that is not ASCII, once.

    chardet judges only the start of a file, by the statistics of prose, which a table's repeats upset.
    """
    if b"\0" in content[:4096]:  # UTF-16 cannot be split by its bytes
        return content
    lines = dict.fromkeys(filterfalse(bytes.isascii, io.BytesIO(content.translate(_TO_SPACES))))
    words = dict.fromkeys(filterfalse(bytes.isascii, b"".join(lines).split()))
    return b",".join([*words, _WESTERN_WORDS])


def typed_text(path: Path, most_megabytes: int) -> str:
    """Of a file of settings that was typed or pasted. Its line ends, spaces and signs are made plain."""
    if path.stat().st_size > most_megabytes << 20:
        raise InputError(f"it is over {most_megabytes} MB, too large for a file of settings")
    text = decoded(path.read_bytes()).replace("\r\n", "\n")
    return text.translate(_PLAIN_CHARACTERS)


def syntax_error(text: str, line: int, language: str, reason: str) -> InputError:
    """`line` counts from 1."""
    lines = text.split("\n")
    shown = lines[min(line, len(lines)) - 1].strip()[:80]
    return InputError(f"line {line}, `{shown}`, is not {language}: {reason}")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def check_format(found: object, version: int, kind: str, newest: int) -> None:
    if found != kind:
        raise InputError(f"expected an {kind}, got {f'an {found}' if found else 'a file of another program'}")
    if version > newest:
        raise InputError(f"its format is version {version}, and this lwot reads up to {newest}: upgrade lwot")
