"""MATLAB, HDF5, TDMS, LVM, UFF and WAV."""

import logging

import h5py
import nptdms.log
import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile

import lwot
from lwot.data.readers import Recording
from tests.data import signal_files as files
from tests.data.signal_files import TIMES, VALUES, assert_holds, cell, channels_of, read, struct_array

A, B = VALUES
EMPTY = np.zeros((0, 0))
RAMP = np.linspace(0.1, 0.69, 60)
TRIGGERED = (2e6, -5e-6)
FROM_ZERO = (2e6, 0)

# Variables, and then each channel's name, values and clock.
MATLAB = {
    "a cell with gaps": (
        {"c": cell(EMPTY, A, B, EMPTY, shape=(2, 2)), "fs": 2e6},
        [("c/2", A, FROM_ZERO), ("c/3", B, FROM_ZERO)],
    ),
    "a struct array": (
        {"s": struct_array({"v": A, "fs": 2e6, "note": "a"}, {"v": B, "fs": 1e6, "note": EMPTY})},
        [("s/1/v", A, FROM_ZERO), ("s/2/v", B, (1e6, 0))],
    ),
    "one order": (
        {"s": {"z": A, "a": B}, "ch10": A, "ch2": B, "fs": 2e6},
        [("ch2", B, FROM_ZERO), ("ch10", A, FROM_ZERO), ("s/z", A, FROM_ZERO), ("s/a", B, FROM_ZERO)],
    ),
    "a rate among settings": (
        {"data": A, "a": {"scope": {"Fs": 2e6, "t0": -5e-6}, "xy": np.ones((5, 2))}},
        [("data", A, TRIGGERED)],
    ),
    "another run's rate": (
        {"a": {"data": A, "meta": {"fs": 2e6}}, "b": {"data": B}},
        [("a/data", A, FROM_ZERO), ("b/data", B, (None, 0))],
    ),
    "two rates among settings": (
        {"v": A, "p": {"awg": {"fs": 1e8}, "scope": {"fs": 2e6}}},
        [("v", A, (None, 0))],
    ),
    "a rate for each column": (
        {"u": VALUES.T, "fs": np.array([2e6, 1e6])},
        [("u:1", A, FROM_ZERO), ("u:2", B, (1e6, 0))],
    ),
    "times for each column": (
        {"t": np.c_[TIMES, TIMES], "u": VALUES.T},
        [("u:1", A, TRIGGERED), ("u:2", B, TRIGGERED)],
    ),
    "other times for each column": (
        {"t": np.c_[TIMES, 2 * TIMES], "u": VALUES.T},
        [("u:1", A, (None, 0)), ("u:2", B, (None, 0))],
    ),
    "a matrix that is named for time": ({"time_data": np.c_[TIMES, A]}, [("time_data:1", A, TRIGGERED)]),
    "a count before the trigger": (
        {"v": A, "SampleFrequency": 2e6, "PreSampleCount": 10},
        [("v", A, TRIGGERED)],
    ),
    "a signal named x": ({"x": A, "fs": 2e6}, [("x", A, FROM_ZERO)]),
    "positions named x": ({"x": RAMP, "y": A, "fs": 2e6}, [("y", A, FROM_ZERO)]),
    "a grid": ({"v": A, "delta_x": 0.005, "x0": 0.1}, [("v", A, (None, 0))]),
    "a first column that rises": (
        {"m": np.c_[RAMP, A], "fs": 2e6},
        [("m:1", RAMP, FROM_ZERO), ("m:2", A, FROM_ZERO)],
    ),
    "a temperature beside times": ({"t": TIMES, "T": 20 + RAMP, "v": A}, [("v", A, TRIGGERED)]),
    "a temperature beside a rate": ({"fs": 2e6, "T": 20 + RAMP, "v": A}, [("v", A, FROM_ZERO)]),
    "times for each": (
        {"t1": TIMES, "t2": 2 * TIMES, "v1": A, "v2": B},
        [("v1", A, TRIGGERED), ("v2", B, (1e6, -1e-5))],
    ),
    "times whose unit the rate shows": ({"t": 1e6 * TIMES, "v": A, "fs": "2 MHz"}, [("v", A, TRIGGERED)]),
    "Simulink": (
        {"out": {"time": TIMES, "signals": {"values": A, "dimensions": 1.0}}},
        [("out/signals/values", A, TRIGGERED)],
    ),
    "time last of three axes": (
        {"u": np.array([[A, 2 * A], [B, 2 * B]]), "fs": 2e6},
        [(f"u:{number}", values, FROM_ZERO) for number, values in enumerate([A, B, 2 * A, 2 * B], 1)],
    ),
    "Keysight's counts": (
        {"C1": {"Data": (1e4 * A).round(), "XInc": 5e-7, "XOrg": -5e-6, "YInc": 1e-4, "YOrg": 9.0}},
        [("C1/Data", A + 9, TRIGGERED)],
    ),
    "Keysight's volts": (
        {"C1": {"Data": A, "XInc": 5e-7, "XOrg": -5e-6, "YInc": 1e-4, "YOrg": 9.0}},
        [("C1/Data", A, TRIGGERED)],
    ),
}


@pytest.mark.parametrize("write", [scipy.io.savemat, files.write_matlab_7_3])
@pytest.mark.parametrize("case", MATLAB)
def test_both_versions_of_matlab_give_the_same_channels(tmp_path, case, write):
    variables, expected = MATLAB[case]
    write(tmp_path / "a.mat", variables)
    channels = read(tmp_path / "a.mat")
    assert list(channels) == [name for name, _, _ in expected]
    for name, values, clock in expected:
        assert_holds({name: channels[name]}, clock, [values])


def test_two_vectors_that_could_be_time_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", t1=TIMES, t2=2 * TIMES, v=A)
    with pytest.raises(lwot.InputError, match="either 't1' or 't2'"):
        read(tmp_path / "a.npz")


def test_what_was_assumed_of_arrays_is_said(tmp_path):
    np.savez(tmp_path / "a.npz", v=A, fs=2e6, delay=5e-6, t=np.arange(61) / 2e6)
    assert "(delay, t)" in channels_of(tmp_path / "a.npz")[0].assumptions[0]
    np.save(tmp_path / "a.npy", np.ones((100, 2, 80)))
    assert "along the axis of 80 values" in channels_of(tmp_path / "a.npy")[0].assumptions[0]


def test_a_cell_that_holds_itself_or_links_to_another_file(tmp_path):
    files.write_matlab_7_3(tmp_path / "other.mat", {"secret": B})
    files.write_matlab_7_3(tmp_path / "a.mat", {"v": A})
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        file["link"] = h5py.ExternalLink("other.mat", "secret")
    assert list(read(tmp_path / "a.mat")) == ["v"]
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        loop = file.create_dataset("c", (2, 1), h5py.ref_dtype)
        loop[0, 0] = loop[1, 0] = loop.ref
    with pytest.raises(lwot.InputError, match="deep"):
        read(tmp_path / "a.mat")


def test_a_matlab_table_is_no_signal(tmp_path):
    files.write_matlab_7_3(tmp_path / "a.mat", {"table": np.array([3707764736, 2, 1, 1, 1, 1], np.uint32)})
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        file["table"].attrs["MATLAB_object_decode"] = 3
    with pytest.raises(lwot.InputError, match="save plain arrays"):
        read(tmp_path / "a.mat")


def test_units_on_hdf5_scalars_and_times_in_another_group(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = VALUES
        file["fs"] = 2
        file["fs"].attrs["units"] = "MHz"
        file["t0"] = -5
        file["t0"].attrs["unit"] = "µs"
    assert_holds(read(tmp_path / "a.h5"))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["signals/a"], file["signals/b"] = VALUES
        file["axes/x"] = 1e3 * TIMES
        file["axes/x"].attrs["Units"] = "milliseconds"
    assert_holds(read(tmp_path / "a.h5"))


def test_a_tdms_file_cut_anywhere_within_a_segment(tmp_path):
    path = tmp_path / "a.tdms"
    files.write_tdms(path, {"a": A}, {"wf_increment": 5e-7}, segments=2)
    whole = path.read_bytes()
    second = whole.rindex(b"TDSm")
    for length in range(second + 1, len(whole), 3):
        with pytest.raises(lwot.InputError, match="cut short"):
            read(path, whole[:length])


def test_a_tdms_scale_that_cannot_be_applied_refuses_only_its_channel(tmp_path, capfd):
    scale = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Reciprocal"}
    with nptdms.TdmsWriter(tmp_path / "a.tdms") as writer:
        writer.write_segment(
            [nptdms.ChannelObject("g", "a", A, scale), nptdms.ChannelObject("g", "Dev1/ai1", B)]
        )
    for level in (logging.ERROR, logging.WARNING):
        nptdms.log.log_manager.set_level(level)
        with Recording(tmp_path / "a.tdms") as recording:
            assert recording.channel("Dev1/ai1") is recording.channel("2")
            np.testing.assert_allclose(recording.channel("2").values(), B, rtol=1e-6)
            with pytest.raises(lwot.InputError, match="Reciprocal"):
                recording.channel("a")
    assert not capfd.readouterr().err


def test_tdms_timestamps_and_the_increment_that_means_none(tmp_path):
    stamps = np.datetime64("2024-03-01T09:30") + 2 * np.arange(60).astype("timedelta64[us]")
    files.write_tdms(tmp_path / "a.tdms", {"Time": stamps, "a": A}, {"wf_increment": 1.0})
    ((_, rate, start),) = read(tmp_path / "a.tdms").values()
    assert (rate, start) == (pytest.approx(5e5, rel=0.01), pytest.approx(0, abs=1e-6))
    files.write_tdms(tmp_path / "a.tdms", {"a": A}, {"wf_increment": 1.0})
    assert_holds(read(tmp_path / "a.tdms"), (None, 0), [A])


@pytest.mark.parametrize("x_columns", ["One", "Multi", "No"])
def test_each_lvm_channel_has_its_own_rate(tmp_path, x_columns):
    channels = channels_of(tmp_path / "a.lvm", files.lvm_text(VALUES, [1e6, 3e6], -5e-6, x_columns))
    assert [channel.clock for channel in channels] == [(1e6, -5e-6), (3e6, -5e-6)]


def test_lvm_with_a_missing_row_or_a_cut_number(tmp_path):
    text = files.lvm_text(np.ones((1, 400)), [1e6], 0).replace("Samples\t400", "Samples\t100")
    with pytest.raises(lwot.InputError, match="unevenly sampled: sample 301 "):
        read(tmp_path / "a.lvm", text.replace("0.000300\t1.000000\n", ""))
    with pytest.raises(lwot.InputError, match="cut short"):
        read(tmp_path / "a.lvm", text[:-4])


def test_uff_padding_is_only_zeros(tmp_path):
    with pytest.raises(lwot.InputError, match="declares 57 samples, and holds 60"):
        read(tmp_path / "a.uff", files.uff_text(VALUES[:, :57], 5e-7, 0, filler=0.5))


def test_wav_of_bytes_and_of_floats_and_cut_short(tmp_path):
    counts = (40 * VALUES).astype(int)
    whole = files.wav_bytes(counts, 2_000_000, width=1)
    assert_holds(read(tmp_path / "a.wav", whole), FROM_ZERO, counts / 128)
    with pytest.raises(lwot.InputError, match="cut short"):
        read(tmp_path / "a.wav", whole[:-20])
    scipy.io.wavfile.write(tmp_path / "a.wav", 2_000_000, VALUES.T.astype(np.float32))
    assert_holds(read(tmp_path / "a.wav"), FROM_ZERO)


def test_tables_with_named_columns(tmp_path):
    table = np.rec.fromarrays([TIMES, A, B], names="time,a,b")
    np.save(tmp_path / "a.npy", table)
    np.savez(tmp_path / "a.npz", table=table)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["table"] = table
        file["spectrum"] = np.rec.fromarrays([A, B], names="real,imag")
    for suffix, prefix in (("npy", ""), ("npz", "table/"), ("h5", "table/")):
        channels = read(tmp_path / f"a.{suffix}")
        assert list(channels) == [prefix + "a", prefix + "b"]
        assert_holds(channels)


def test_a_table_with_a_signal_in_each_row(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["shots"] = np.array([(7, A), (8, B)], [("id", int), ("wave", float, 60)])
        file["shots"].attrs["fs"] = 2e6
    assert_holds(read(tmp_path / "a.h5"), FROM_ZERO)


def test_times_that_count_from_a_date(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["v"] = VALUES
        file["time"] = 1e6 * TIMES
        file["time"].attrs["units"] = "microseconds since 2024-02-01 09:30:00"
    assert_holds(read(tmp_path / "a.nc"))


def test_a_group_overrides_its_parents_rate_with_no_note(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"drive": {"v": A, "fs": 1e7}, "fs": 2e6})
    (channel,) = channels_of(tmp_path / "a.mat")
    assert (channel.clock.rate, channel.assumptions) == (1e7, ())
