"""The style of every figure, and its way to a file."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..outputs import Kind, new_output

# Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#56B4E9", "#CC79A7", "#D55E00")
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_MAKER = "lwot"
_MOST_PDF_BYTES = 2**27


def _is_earlier_figure(path: Path) -> bool:
    """Each format has a field for the program that made the file."""
    from PIL import Image

    with path.open("rb") as stream:
        start = stream.read(1000)
    if start.startswith(b"<?xml"):
        return f"<dc:title>{_MAKER}</dc:title>".encode() in start
    if start.startswith(b"%PDF"):
        if path.stat().st_size > _MOST_PDF_BYTES:
            return False
        content = path.read_bytes()
        # A paper that includes the figure keeps its field beside its own, and notes are added after an end.
        is_only_the_figure = content.count(b"/Creator") == content.count(b"%%EOF") == 1
        return is_only_the_figure and f"/Creator ({_MAKER})".encode() in content
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software") == _MAKER


FIGURE = Kind("a figure", (".png", ".svg", ".pdf"), _is_earlier_figure, needs_suffix=True)


def save_figure(path: Path, draw: Callable[..., Figure], *arguments: Any, force: bool = False) -> None:
    with new_output(path, FIGURE, force) as temporary:
        temporary.write_bytes(_drawn(path.suffix[1:].lower(), 110, draw, *arguments))


def figure_uri(draw: Callable[..., Figure], *arguments: Any) -> str:
    return "data:image/png;base64," + base64.b64encode(_drawn("png", 130, draw, *arguments)).decode()


def _drawn(file_format: str, dpi: int, draw: Callable[..., Figure], *arguments: Any) -> bytes:
    metadata = {"Software" if file_format == "png" else "Creator": _MAKER}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), io.BytesIO() as stream:
        warnings.filterwarnings("ignore", "Glyph")  # a record's name may be in any script
        draw(*arguments).savefig(stream, format=file_format, dpi=dpi, metadata=metadata)
        return stream.getvalue()
