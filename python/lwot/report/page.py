"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

import lwot

from ..errors import InputError
from ..files import FilePath, atomic, check_writable

_MARK = b'<meta name="generator" content="lwot">'


class Link(NamedTuple):
    text: str
    href: str  # a file, from the page's folder


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str | Link]]
    caption: str = ""
    shown: int = 20  # the rest are folded away


class Picture(NamedTuple):
    uri: str
    caption: str
    wide: bool = False


class Section(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()


class Page(NamedTuple):
    title: str
    verdict: str
    tone: str  # a state, or empty
    lead: Sequence[str]
    sections: Sequence[Section]


def check_page(path: Path, *inputs: FilePath) -> None:
    """A report's name may be a default, so it replaces only an earlier report."""
    check_writable(path, *inputs)
    if path.exists():
        with path.open("rb") as stream:
            if _MARK not in stream.read(200):
                raise InputError(f"cannot write {path}: it exists, and is not a report of lwot's")


def write_page(page: Page, path: Path) -> None:
    check_page(path)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
    )
    with atomic(path) as temporary:
        temporary.write_text(
            templates.get_template("page.html").render(page=page, version=lwot.__version__),
            "utf-8",
            "replace",
        )
