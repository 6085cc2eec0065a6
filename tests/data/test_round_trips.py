"""Random signals, written in each format, come back with the same values, rate and time zero."""

import h5py
import numpy as np
import pytest
import scipy.io

from tests.data import signal_files as files
from tests.data.signal_files import cell, read, rows, struct_array

RATES = [250e3, 960e3, 1e6, 1.2e6, 2e6, 2.5e6, 3e6, 4e6, 7.8125e6, 12e6, 48e6, 62.5e6, 1e8, 1.25e9]
TIME_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "µs": 1e6, "ns": 1e9}


class Signal:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        samples = self.random.integers(40, 700)
        self.rate = self.choose(*RATES)
        self.start = -self.random.integers(-5, samples // 2) / self.rate
        self.counts = self.random.integers(-30000, 30000, (self.random.integers(1, 5), samples))
        self.values = self.counts / 1e4
        self.times = self.start + np.arange(samples) / self.rate
        self.names = [f"CH{number}" for number in range(1, len(self.values) + 1)]
        self.by_name = dict(zip(self.names, self.values, strict=True))
        self.time_unit = self.choose(*TIME_UNITS)
        self.times_in_unit = self.times * TIME_UNITS[self.time_unit]

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def saved(self, text):
        """With the separator, decimal mark and line ends of some country's computer."""
        separator, decimal = self.choose(",.", ";,", ";.", "\t.", "\t,")
        text = text.translate({ord(","): separator, ord("."): decimal})
        return text.replace("\n", self.choose("\n", "\r\n")).encode(
            self.choose("utf-8", "utf-8-sig", "utf-16")
        )

    def for_each(self, value):
        return f",{value}" * len(self.values)


def plain_columns(path, signal):
    titles = f"Time ({signal.time_unit})" + "".join(f",{name} [mV]" for name in signal.names)
    path.write_bytes(signal.saved(f"{titles}\n" + rows(signal.times_in_unit, *1e3 * signal.values)))


def rounded_times(path, signal):
    times = [f"{time:.3e}" for time in signal.times]
    path.write_bytes(signal.saved(rows(times, *signal.values, form="{}")))


def keysight_csv(path, signal):
    titles = ",".join(["x-axis", *(name[2:] for name in signal.names)])
    text = f"{titles}\nsecond{signal.for_each('Volt')}\n" + rows(signal.times, *signal.values, form="{:+.7E}")
    path.write_bytes(signal.saved(text))


def yokogawa(path, signal):
    fields = {"BlockSize": len(signal.times), "VUnit": '"V"', "HResolution": f"{1 / signal.rate:.6E}"}
    fields |= {"HOffset": f"{signal.start:.6E}", "HUnit": '"s"', "Date": '"2024/03/01"', "Time": '"09:30:00"'}
    text = '"Model Name","DLM3000"\n"TraceName",' + ",".join(signal.names) + "\n"
    text += "".join(f'"{name}"{signal.for_each(value)}\n' for name, value in fields.items()) + "\n"
    times = signal.choose([f"{time:.6E}" for time in signal.times], [""] * len(signal.times))
    path.write_bytes(signal.saved(text + rows(times, *signal.values, form="{}").replace("\n", ",\n")))


def rigol_sequence(path, signal):
    first = signal.choose(0, 1, 22)
    text = f"X,{','.join(signal.names)},Start,Increment,\nSequence{signal.for_each('Volt')},"
    text += f"{signal.start - first / signal.rate:e},{1 / signal.rate:e},\n"
    path.write_bytes(signal.saved(text + rows(first + np.arange(len(signal.times)), *signal.values)))


def rigol_dho(path, signal):
    text = (
        "".join(f"{name}V," for name in signal.names) + f"t0 ={signal.start:e}, tInc = {1 / signal.rate:e},\n"
    )
    path.write_text(text + rows(*signal.values, form="{:+e}").replace("\n", ",,\n"))


def tektronix(path, signal):
    text = f"Model,MSO54\nSample Interval,{1 / signal.rate:.8e}\nRecord Length,{len(signal.times)}\n"
    text += f"Zero Index,{-signal.start * signal.rate:.8f}\nVertical Units,V\n\n{','.join(signal.names)}\n"
    path.write_text(text + rows(*signal.values, form="{:.8e}"))


def xlsx(path, signal):
    table = np.c_[signal.times_in_unit, signal.values.T].tolist()
    files.write_workbook(path, {"Data": [[f"t [{signal.time_unit}]", *signal.names], *table]})


def lvm(path, signal):
    rates = [signal.rate] * len(signal.values)
    path.write_text(files.lvm_text(signal.values, rates, signal.start, signal.choose("One", "Multi", "No")))


def tdms_waveform(path, signal):
    clock = {"wf_increment": 1 / signal.rate, "wf_start_offset": signal.start}
    files.write_tdms(path, signal.by_name, clock, segments=signal.choose(1, 3))


def tdms_time_channel(path, signal):
    files.write_tdms(path, {f"Time ({signal.time_unit})": signal.times_in_unit, **signal.by_name})


def uff(path, signal):
    padding = {"filler": signal.choose(None, 0.0), "width": signal.choose(0, 72, 80)}
    text = files.uff_text(signal.values, 1 / signal.rate, signal.start, signal.choose(False, True), **padding)
    path.write_text(text + signal.choose("", "\n", "\n\n"))


def wav(path, signal):
    signal.start = 0
    signal.rate = min(signal.rate, 1e8)
    width = signal.choose(2, 3, 4)
    signal.values = signal.counts / 2**15
    path.write_bytes(files.wav_bytes(signal.counts * 256 ** (width - 2), int(signal.rate), width))


def npy(path, signal):
    np.save(path, signal.choose(np.asarray, np.transpose)(np.c_[signal.times, signal.values.T]))


def npz(path, signal):
    np.savez(path, signals=signal.values, sampling_rate=signal.rate, t0=signal.start)


def hdf5(path, signal):
    with h5py.File(path, "w") as file:
        file["run/time"] = signal.times_in_unit
        file["run/time"].attrs["units"] = signal.time_unit
        file["run/data"] = signal.choose(np.asarray, np.transpose)(1e3 * signal.values)
        file["run/data"].attrs["units"] = "mV"


def keysight_hdf5(path, signal):
    with h5py.File(path, "w") as file:
        for name, counts in zip(signal.names, signal.counts, strict=True):
            group = file.create_group(f"Waveforms/{name}")
            group[f"{name}Data"] = (counts - 500).astype(np.int16)
            group.attrs.update(XInc=1 / signal.rate, XOrg=signal.start, XUnits=np.bytes_("Second"), Start=0)
            group.attrs.update(YInc=1e-4, YOrg=0.05, YReference=1, XDispOrigin=-1.0, NumSegments=0)


def matlab_variables(signal):
    clock = {"fs": signal.rate, "t0": signal.start}
    return signal.choose(
        {"u": signal.values.T, "t": signal.times, "note": []},
        {"c": cell(*signal.values), **clock},
        {"s": struct_array(*({"time": signal.times, "v": values} for values in signal.values))},
        {"run": {"data": signal.values.T, "settings": {"scope": clock}}},
        {"t": cell(*[signal.times] * len(signal.values)), "v": cell(*signal.values)},
        {**signal.by_name, "time": signal.times_in_unit, "time_unit": signal.time_unit},
    )


def matlab_5(path, signal):
    scipy.io.savemat(path, matlab_variables(signal), do_compression=signal.choose(False, True))


def matlab_7_3(path, signal):
    files.write_matlab_7_3(path, matlab_variables(signal))


WRITERS = {
    "csv": [plain_columns, rounded_times, keysight_csv, yokogawa, rigol_sequence, rigol_dho, tektronix],
    "xlsx": [xlsx],
    "lvm": [lvm],
    "tdms": [tdms_waveform, tdms_time_channel],
    "uff": [uff],
    "wav": [wav],
    "npy": [npy],
    "npz": [npz],
    "h5": [hdf5, keysight_hdf5],
    "mat": [matlab_5, matlab_7_3],
}
SEEDS = 20


@pytest.mark.parametrize(
    ("suffix", "write"), [(suffix, write) for suffix, writers in WRITERS.items() for write in writers]
)
def test_a_random_signal_comes_back(tmp_path, suffix, write):
    # Times of four digits cannot always tell 7.81 MHz from 7.8125 MHz.
    precision = 5e-4 if write is rounded_times else 1e-9
    for seed in range(SEEDS):
        signal = Signal(seed)
        path = tmp_path / f"{seed}.{suffix}"
        write(path, signal)
        channels = list(read(path).values())
        assert len(channels) == len(signal.values), seed
        for (values, rate, start), expected in zip(channels, signal.values, strict=True):
            np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-9, err_msg=f"seed {seed}")
            assert rate == pytest.approx(signal.rate, rel=precision), seed
            assert start * rate == pytest.approx(signal.start * signal.rate, rel=precision, abs=0.01), seed
