"""The style of every figure, and its way to a file."""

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
    with matplotlib.rc_context(_STYLE), atomic(path) as temporary:
        draw(*arguments).savefig(temporary, format=path.suffix[1:].lower(), dpi=110)
