"""Progress goes to stderr, so that stdout holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

from .options import printable

if TYPE_CHECKING:
    from ..shm.evaluation import Transfer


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
    print(*map(printable, lines), sep="\n")


def print_table(table: Table) -> None:
    Console(highlight=False).print(table)


def print_tables(source: str, transfers: dict[str, "Transfer"], folder: Path) -> None:
    from ..report.tables import evaluation_tables

    for table in evaluation_tables(source, transfers):
        print_table(table)
    print(f"The figures are in {folder}")
