"""Whether an output may be written to a path. By default it replaces only an earlier output of its kind.

Each kind is defined beside the code that writes it, and knows its files by their contents.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError
from .files import FilePath, atomic, check_writable, is_read_only

# A name that ends in one of these promises that format. Any other, such as model.v2, promises none.
_FORMAT_SUFFIXES = frozenset(
    f".{suffix}"
    for family in (
        "h5 hdf5 hdf npz npy mat nc zarr parquet feather arrow db sqlite trials",
        "tdms lvm uff unv wav mp3 flac wfm isf trc",
        "csv tsv txt xls xlsx xlsm ods json jsonl toml yaml yml xml ini",
        "safetensors pt pth ckpt pkl pickle joblib onnx keras pb tflite",
        "png jpg jpeg tif tiff gif bmp webp svg eps ps pdf mp4",
        "html htm md rst tex rtf doc docx odt ppt pptx",
        "zip gz bz2 xz zst tar tgz 7z py ipynb m sh exe",
    )
    for suffix in family.split()
)


class WouldBeLost(Exception):
    """A file is of the right kind, but holds something that a new output would not. The message says what."""


@dataclass(frozen=True)
class Kind:
    name: str  # as in "it is not a report"
    suffixes: tuple[str, ...]
    recognises: Callable[[Path], bool]  # whether lwot wrote this file. It may raise WouldBeLost
    needs_suffix: bool = False  # if not, a name that promises no format will do too


def check_output(path: FilePath, kind: Kind, *inputs: FilePath, force: bool = False) -> None:
    """Refuses an output that would fail or lose something. Call it before long work.

    `force` allows any file to be replaced but one of the `inputs`.
    """
    path = Path(path)
    check_writable(path, *inputs)
    _check_suffix(path, kind)
    if not force and (objection := objection_to_replacing(path, kind)):
        raise InputError(
            f"cannot write {path}: {objection}. Choose another name, or replace it with --force "
            "(in Python, force=True)"
        )


@contextmanager
def new_output(path: FilePath, kind: Kind, force: bool = False) -> Iterator[Path]:
    """Yields a temporary path to write, which then takes the place of `path` if it may."""
    check_output(path, kind, force=force)
    with atomic(path) as temporary:
        yield temporary
        check_output(path, kind, force=force)  # a file may have appeared during a long write


def objection_to_replacing(path: Path, kind: Kind) -> str | None:
    if not path.exists():
        return None
    if is_read_only(path):
        return "it is read-only"
    if path.stat().st_size == 0:
        return None
    try:
        is_earlier_output = kind.recognises(path)
    except WouldBeLost as loss:
        return str(loss)
    except Exception:  # each format's library has errors of its own for a file of another format
        is_earlier_output = False
    return None if is_earlier_output else f"it exists, and is not {kind.name} as lwot wrote it"


def _check_suffix(path: Path, kind: Kind) -> None:
    suffix = path.suffix.lower()
    if suffix not in kind.suffixes and (kind.needs_suffix or suffix in _FORMAT_SUFFIXES):
        *others, last = kind.suffixes
        choices = f"{', '.join(others)} or {last}" if others else last
        raise InputError(f"cannot write {path}: for {kind.name}, expected a name that ends in {choices}")
