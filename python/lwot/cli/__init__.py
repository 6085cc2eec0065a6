"""The `lwot` command."""

import sys

from ..errors import DivergenceError, InputError
from . import commands, simulation  # noqa: F401  (they add their commands)
from .options import app


def main() -> None:
    try:
        app(prog_name="lwot")
    except (InputError, DivergenceError, OSError, MemoryError) as error:
        _fail(str(error) or "out of memory")
    except RuntimeError as error:
        if "memory" not in str(error):  # torch has no type for a failed allocation on the CPU
            raise
        _fail(f"out of memory: {error}")


def _fail(message: str) -> None:
    printable = "".join(character if character.isprintable() else " " for character in message)
    sys.exit(f"lwot: error: {printable}")
