"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

import lwot

from ..outputs import Kind, new_output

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


def _is_earlier_report(path: Path) -> bool:
    with path.open("rb") as stream:
        return _MARK in stream.read(200)


REPORT = Kind("a report", (".html",), _is_earlier_report, needs_suffix=True)


def write_page(page: Page, path: Path, force: bool = False) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
    )
    html = templates.get_template("page.html").render(page=page, version=lwot.__version__)
    with new_output(path, REPORT, force) as temporary:
        temporary.write_text(html, "utf-8", errors="replace")
