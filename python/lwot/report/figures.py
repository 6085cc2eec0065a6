"""The style of every figure, and its way to a file."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..errors import InputError
from ..files import FilePath, atomic, check_writable

# Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#56B4E9", "#CC79A7", "#D55E00")
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def check_picture(path: Path, *inputs: FilePath) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot write {path}: expected a name that ends in .png, .svg or .pdf")
    check_writable(path, *inputs)


def save_figure(path: Path, draw: Callable[..., Figure], *arguments: Any) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(_drawn(path.suffix[1:].lower(), 110, draw, *arguments))


def figure_uri(draw: Callable[..., Figure], *arguments: Any) -> str:
    return "data:image/png;base64," + base64.b64encode(_drawn("png", 130, draw, *arguments)).decode()


def _drawn(kind: str, dpi: int, draw: Callable[..., Figure], *arguments: Any) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), io.BytesIO() as stream:
        warnings.filterwarnings("ignore", "Glyph")  # a record's name may be in any script
        draw(*arguments).savefig(stream, format=kind, dpi=dpi)
        return stream.getvalue()
