"""National Instruments' TDMS. Its library only logs what it cannot read, so that is listened for here."""

import logging
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .arrays import channels_of_arrays
from .channel import Channel
from .scopes import Place
from .times import names_time

_LEAD_IN_BYTES = 28
_BIG_ENDIAN = 1 << 6  # in a segment's table of contents
_HARMLESS_WARNINGS = ("Error decoding string", "Segment version mismatch")


def read_tdms(path: Path, closing: ExitStack) -> list[Channel]:
    import nptdms

    # From a stream, npTDMS does not trust an index file beside this one, which may be stale.
    stream = closing.enter_context(path.open("rb"))
    _check_whole(stream, path.stat().st_size)
    stream.seek(0)
    with _refusing_warnings():
        file = closing.enter_context(nptdms.TdmsFile.open(stream))

    entries: dict[Place, Any] = {}
    attributes = _attributes((), file.properties)
    faults = {}
    for group in file.groups():
        attributes |= _attributes((group.name,), group.properties)
        for channel in group.channels():
            place = (group.name, channel.name)
            attributes |= _attributes(place, channel.properties)
            try:
                with _refusing_warnings():
                    kind = channel.dtype.kind  # which works out its scale
            except InputError as error:
                faults["/".join(place)] = f"channel {channel.name} cannot be scaled: {error}"
                kind = "f"
            if kind == "M" and len(channel) > 1 and names_time(channel.name):
                entries[place] = (channel[:] - channel[0]) / np.timedelta64(1, "s")
                attributes[(*place, "unit_string")] = "s"
            elif kind in "iuf":
                entries[place] = _Samples(channel)
    channels = channels_of_arrays(entries, attributes)
    return [replace(channel, fault=faults.get(channel.name, channel.fault)) for channel in channels]


def _check_whole(stream: BinaryIO, size: int) -> None:
    """Each segment states its length. npTDMS does not even warn of a cut in the first bytes of one."""
    end = 0
    while end < size:
        stream.seek(end)
        lead_in = stream.read(_LEAD_IN_BYTES)
        end += _LEAD_IN_BYTES
        if len(lead_in) == _LEAD_IN_BYTES:
            if not lead_in.startswith(b"TDSm"):
                raise InputError(f"it is damaged: no segment starts at byte {end - _LEAD_IN_BYTES:,}")
            end += struct.unpack_from(">Q" if lead_in[4] & _BIG_ENDIAN else "<Q", lead_in, 12)[0]
    if end > size:
        raise InputError("it is cut short: its last segment holds less than it declares")


def _attributes(place: Place, properties: Mapping[str, Any]) -> dict[Place, Any]:
    properties = dict(properties)
    if not properties.get("wf_xunit_string"):
        if properties.get("wf_increment") == 1:  # what LabVIEW writes where it has no rate
            del properties["wf_increment"]
        elif "wf_increment" in properties:
            properties["wf_xunit_string"] = "s"
    return {
        (*place, name): value if isinstance(value, str) else np.asarray(value)
        for name, value in properties.items()
        if not name.startswith("NI_")
    }


class _Samples:
    """A channel, as an array that is read when it is wanted."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self.shape = (len(channel),)
        self.dtype = np.dtype(np.float64)

    def __getitem__(self, index: tuple) -> NDArray:
        with _refusing_warnings():
            return self._channel[:][index]


@contextmanager
def _refusing_warnings() -> Iterator[None]:
    from nptdms.log import log_manager

    warnings = []
    thread = threading.get_ident()

    def keep_back(record: logging.LogRecord) -> bool:
        is_ours = record.thread == thread and record.levelno >= logging.WARNING
        if is_ours and not record.getMessage().startswith(_HARMLESS_WARNINGS):
            warnings.append(record.getMessage())
        return not is_ours

    with ExitStack() as restoring:
        for logger in log_manager.loggers.values():
            logger.addFilter(keep_back)
            restoring.callback(logger.removeFilter, keep_back)
            if logger.level > logging.WARNING:  # a program may have silenced it
                restoring.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.WARNING)
        yield
    if warnings:
        raise InputError(f"npTDMS reports '{warnings[0]}'")
