"""The program, and the arguments that its commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Carry a Lamb-wave damage model from one structure to another, by optimal transport.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
DeviceName = Annotated[str, Option("--device", metavar="D", help="cpu, cuda, cuda:1, ...")]
Folder = Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where the results go.")]
Picture = Annotated[Path, Option("--output", "-o", metavar="OUT.png", help="A .png, .svg or .pdf file.")]
NewData = Annotated[Path, Option("--output", "-o", metavar="DATA.h5", help="The data set to write.")]
Seed = Annotated[int, Option(metavar="N")]
PanelFile = Annotated[
    Path, Argument(metavar="PANEL.toml", help="A panel file, or one of the fleet: C0 to C3.")
]


def printable(line: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)
