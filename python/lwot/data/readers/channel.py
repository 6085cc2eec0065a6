"""What every reader gives: channels, each with what its file says of time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError
from ..units import scale_of

MOST_SAMPLES = 10**8  # in a channel
MOST_CHANNELS = 10**6
LEAST_SIGNAL = 64  # samples; fewer are taken for a signal only where nothing longer could be

_OVERRANGE = 9e37  # what oscilloscopes write for a value that they could not measure
_SOME_VOLT = re.compile(r"\S{0,2}[^\w\s/]V|[^\x00-\x7f]{1,2}V")  # such as µV in the wrong code page


class Clock(NamedTuple):
    rate: float | None = None  # Hz
    start: float = 0.0  # of the first sample, in seconds after the trigger


@dataclass(frozen=True)
class Channel:
    name: str
    samples: int
    fetch: Callable[[], ArrayLike]
    clock: Clock = Clock()
    unit: str | None = None
    assumptions: tuple[str, ...] = ()  # of the reader, as sentences that do not name the file
    # Why the user must give the rate. The clock then counts in an unknown unit, but still places the trigger.
    rate_doubt: str | None = None
    fault: str | None = None  # why it cannot be read, although its file's other channels may be

    def check(self) -> None:
        if self.fault:
            raise InputError(self.fault)
        if not 2 <= self.samples <= MOST_SAMPLES:
            raise InputError(
                f"channel {self.name} has {self.samples:,} samples: expected 2 to {MOST_SAMPLES:,}"
            )

    def sure_rate(self) -> float:
        if self.rate_doubt:
            raise InputError(f"{self.rate_doubt}: give the right rate in a sampling_rate column")
        if self.clock.rate is None:
            raise InputError("the file has no sampling rate: give one in a sampling_rate column")
        return self.clock.rate

    def values(self) -> NDArray[np.float32]:
        """In volts, if the file's unit is some kind of volt."""
        self.check()
        with np.errstate(over="ignore"):
            values = np.asarray(self.fetch(), np.float32).ravel()
        if not max(values.max(), -values.min()) < _OVERRANGE:
            sample = np.argmin(np.abs(values) < _OVERRANGE)
            raise InputError(f"channel {self.name} has no finite value at sample {sample + 1}")
        scale = scale_of(self.unit, "voltage")
        if scale is None and _SOME_VOLT.fullmatch(self.unit or ""):
            raise InputError(f"channel {self.name} is in '{self.unit}', which is garbled: write uV, mV or V")
        return values if scale in (None, 1) else values * np.float32(scale)


def unreadable(name: str, samples: int, fault: str) -> Channel:
    """Keeps a channel's place, so that the numbers of the others do not shift."""
    return Channel(name, samples, list, fault=fault)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
