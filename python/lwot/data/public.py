"""Open Guided Waves (Moll et al., 2019) and ReMAP (doi:10.34894/QNURER), from their own folders.

The layouts come from other people's loaders, and each fact is checked as it is read.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..files import explained
from .conditioning import Trace
from .importing import Record, Source, Take, chosen_frequencies
from .quality import check_burst
from .readers import Files
from .readers.channel import MOST_SAMPLES
from .readers.times import clock_of_times
from .units import show_hertz


def public_source(folder: Path, files: Files, frequency: float | None) -> Source:
    paths = list(files.under(folder))
    for layout in (OpenGuidedWaves, Remap):
        found = [(path, parts) for path in paths if (parts := layout.FILE.search(path.absolute().as_posix()))]
        if not found:
            continue
        stated = {1e3 * int(parts["khz"]) for _, parts in found}
        chosen = chosen_frequencies(stated, frequency, str(folder))[0]
        source = layout(
            folder, files, [(path, parts) for path, parts in found if 1e3 * int(parts["khz"]) == chosen]
        )
        source.frequency = chosen
        source.inputs += filter(None, {files.on_disk(path) for path in paths})
        return source
    raise InputError(
        f"{folder} is not laid out as Open Guided Waves or ReMAP. To draft a manifest of it, give -o "
        f"manifest.csv"
    )


def _expect(fact: str, holds: object) -> None:
    if not holds:
        raise InputError(f"expected {fact}")


def _onset(drive: NDArray) -> int:
    """Where a five-cycle burst under a Hann window begins, from the middle and the spread of its energy."""
    power = np.square(drive - np.median(drive), dtype=np.float64)
    _expect("a drive that is not flat", power.any())
    power[power < 1e-3 * power.max()] = 0
    places = np.arange(len(power))
    middle = np.average(places, weights=power)
    length = np.sqrt(np.average((places - middle) ** 2, weights=power) / (1 / 12 - 5 / (8 * np.pi**2)))
    return max(0, round(middle - length / 2))


class OpenGuidedWaves(Source):
    FILE = re.compile(r"(?P<state>[^/]*)/(?P<folder>[^/]+)/pc_f(?P<khz>\d+)kHz\.h5$")
    # The first defect of each group of four, in mm.
    GROUPS = ((50, 415), (250, 427), (180, 345), (320, 275), (130, 195), (435, 205), (250, 90))

    def __init__(self, folder: Path, files: Files, found: list[tuple[Path, re.Match]]) -> None:
        super().__init__(folder)
        self._files = files
        self._found = sorted(found, key=lambda pair: pair[1]["folder"])
        self.count = len(found)
        self.transducers = np.array([(x, y) for y in (470, 30) for x in range(450, 49, -80)]) / 1e3
        self.label_units = {"x": "mm", "y": "mm"}
        self.label_ranges = dict.fromkeys("xy", np.array([0, 0.5]))

    def records(self) -> Iterator[Record]:
        for path, parts in self._found:
            in_sweep = parts["state"].startswith("OGW_CFRP_Temperature")
            state = parts["state" if in_sweep else "folder"]
            record = Record(
                f"{state}/{parts['folder']}" if in_sweep else state,
                healthy=True if re.search("_baseline_|_udam", state) else None,
            )
            if stamp := re.match(r"\d{8}T\d{6}", parts["folder"]):
                record.time = np.datetime64(datetime.strptime(stamp[0], "%Y%m%dT%H%M%S"))
            with self.noting(path), explained("an Open Guided Waves file"):
                defects = [int(number) - 1 for number in re.findall(r"_D(\d+)", state)]
                _expect(
                    "a folder named for a baseline, or for defects D1 to D28",
                    record.healthy or (defects and all(0 <= defect < 28 for defect in defects)),
                )
                if len(defects) == 1:  # several defects have no one position
                    group, corner = divmod(defects[0], 4)
                    x, y = self.GROUPS[group]
                    record.labels = {"x": (x + 15 * (corner % 2)) / 1e3, "y": (y - 15 * (corner // 2)) / 1e3}
                self._read(path, record)
            yield record

    def _read(self, path: Path, record: Record) -> None:
        import h5py

        with self._files.local(path) as local, h5py.File(local) as file:
            command = file["command/pitchcatch"]
            catch = file["pitchcatch/catch"]
            pitch = file["pitchcatch/pitch"]
            _expect(
                "66 paths, sent and received",
                catch.shape == pitch.shape and len(catch) == 66 and catch.size < MOST_SAMPLES,
            )
            ends = command["channels"][()]
            _expect(
                "66 pairs of transducers 0 to 11", ends.shape == (66, 2) and np.isin(ends, range(12)).all()
            )
            paths = list(map(tuple, ends.astype(int).tolist()))
            self.paths = self.paths or paths
            _expect(
                "the same 66 paths in every file", set(paths) == set(self.paths) and len(set(paths)) == 66
            )
            rate = command["sampling_frequency"][()].item()
            burst = command["signal_frequency"][()].item()
            _expect(
                f"the frequency in its name, not {show_hertz(burst)}", np.isclose(burst, self.frequency or 0)
            )
            received = catch[()].astype(np.float32)
            sent = pitch[()]
            _expect("finite signals", np.isfinite(received).all() and np.isfinite(sent).all())
            check_burst(list(sent[:2]), rate, burst)
            trigger = float(np.median([_onset(drive) for drive in sent]).round())
            record.takes = [
                Take(pair, Trace(values, rate, trigger), str(path), str(path))
                for pair, values in zip(paths, received, strict=True)
            ]
            if "Temperature/values" in file:
                record.temperature = float(np.mean(file["Temperature/values"]))


class Remap(Source):
    FILE = re.compile(
        r"(?P<state>.*/State_\d+_(?P<stamp>\d{4}(?:_\d\d?){5}))/(?P<khz>\d+)kHz_5cycles/"
        r"Actionneur(?P<sender>[1-8])/measured_data_rep_\d+\.mat$"
    )

    def __init__(self, folder: Path, files: Files, found: list[tuple[Path, re.Match]]) -> None:
        super().__init__(folder)
        self._files = files
        self._states = defaultdict(list)
        for path, parts in found:
            time = datetime.strptime(parts["stamp"], "%Y_%m_%d_%H_%M_%S")
            self._states[time, parts["state"]].append((int(parts["sender"]) - 1, path))
        self.count = len(self._states)
        self._root = folder.absolute().as_posix()
        self._senders = sorted({int(parts["sender"]) - 1 for _, parts in found})
        self.paths = [(sender, other) for sender in self._senders for other in range(8) if other != sender]

    def records(self) -> Iterator[Record]:
        from scipy.io import loadmat

        for (time, state), files in sorted(self._states.items()):
            record = Record(
                state.removeprefix(self._root).lstrip("/") or Path(state).name, time=np.datetime64(time)
            )
            for sender in set(self._senders) - {sender for sender, _ in files}:
                self.faults.append(f"{state}: it has no file for Actionneur{sender + 1}")
            for sender, path in files:
                with self.noting(path), explained("a ReMAP file"), self._files.local(path) as local:
                    table = loadmat(local, variable_names=["Time_Response"]).get("Time_Response", np.zeros(0))
                    _expect(
                        "Time_Response, with 9 columns of finite numbers",
                        table.shape[1:] == (9,) and np.isfinite(table).all(),
                    )
                    rate = clock_of_times(table[:, 0]).rate or 0
                    trigger = _onset(table[:, 1])
                    check_burst([table[:, 1]], rate, self.frequency or 0)
                    paths = [ends for ends in self.paths if ends[0] == sender]
                    for ends, values in zip(paths, table[:, 2:].T.astype(np.float32, order="C"), strict=True):
                        record.takes.append(Take(ends, Trace(values, rate, trigger), str(path), str(path)))
            yield record
