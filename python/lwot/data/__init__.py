"""Data sets of Lamb-wave records, their files, and other people's files."""

from typing import TYPE_CHECKING, Any

from .dataset import Dataset
from .quality import Fault
from .storage import DataFile, load, save

if TYPE_CHECKING:
    from .laboratory import draft_manifest, import_data

__all__ = ["DataFile", "Dataset", "Fault", "draft_manifest", "import_data", "load", "save"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'lwot.data' has no attribute {name!r}")
    from . import laboratory  # the readers are slow to import

    return getattr(laboratory, name)
