"""The `lwot` command."""

import signal
import sys

from ..errors import DivergenceError, InputError, InputErrors

# Each adds its commands, in the order that the help lists them.
from . import demo, data, training, monitoring, fleet, simulation, images, about  # noqa: F401  # isort: skip
from .options import app, printable


def main() -> None:
    signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # so that partial files are removed
    try:
        app(prog_name="lwot")
    except InputErrors as error:
        _fail(*error.lines())
    except (InputError, DivergenceError, OSError, MemoryError) as error:
        _fail(str(error) or "out of memory")
    except RuntimeError as error:
        if "memory" not in str(error):  # torch has no type for a failed allocation on the CPU
            raise
        _fail(f"out of memory: {error}")


def _fail(*lines: str) -> None:
    sys.exit("lwot: error: " + "\n".join(map(printable, lines)))
