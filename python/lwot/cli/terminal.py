"""Progress goes to stderr, so that stdout holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import rich.table
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.text import Text

from .options import printable

if TYPE_CHECKING:
    from ..report.page import Table


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    columns = title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def print_table(table: "Table", least_width: int = 0) -> None:
    """With `least_width`, cells that are to be copied stay whole in a narrow terminal."""
    shown = rich.table.Table(
        title=table.caption, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(table.caption)
    )
    for title in table.header:
        shown.add_column(
            Text(printable(title)), justify="right" if shown.columns else "left", overflow="fold"
        )
    for row in table.rows:
        shown.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(highlight=False)
    console.width = max(console.width, least_width)
    console.print(shown)
