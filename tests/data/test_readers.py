import random

import h5py
import numpy as np
import pytest
import scipy.io

import lwot
from lwot.data.readers import Recording
from lwot.data.readers.times import clock_of_times
from tests.data.signal_files import TIMES, VALUES, assert_holds, lvm_text, read, rows, write_tdms, write_uff


@pytest.mark.parametrize(
    ("name", "count", "samples", "clock", "first_and_last"),
    [
        ("keysight/scope_0.csv", 2, 2000, (1e9, -1e-6), (-402.01005e-6, -201.00502e-6)),
        ("keysight/scope_1.csv", 1, 2000, (1e5, -1e-2), (-5.56959809, -5.60979909)),
        ("rigol/DS1054Z-A.csv", 4, 1200, (2e9, -3e-7), (3.28, -0.2)),
        ("rigol/DS2072A-1.csv", 2, 1400, (2e5, -3.5e-3), (0.024, 0.312)),
        ("tektronix/analog_waveform.csv", 1, 50000, (25e9, -9.99966406e-7), (-0.148, 0.144)),
        ("tektronix/analog_waveform.mat", 1, 50000, (25e9, -9.99966406e-7), (-0.148, 0.144)),
        ("lvm/short.lvm", 2, 10, (25600, 0), (0.914018, 1.212775)),
        ("tdms/raw1.tdms", 7, 2000, (5e4, 0), (-0.18402661, None)),
        ("tdms/big_endian.tdms", 2, 3500, (1e3, 0), (0, None)),
        ("uff58/time-history-not-all-columns-filled.uff", 1, 13, (2e4, 0), (-3.81956, -5.84096)),
        ("uff58/binary8byte.uff", 1, 250, (100, 0), (0, 0.309019)),
    ],
)
def test_instruments_files(shared, tmp_path, name, count, samples, clock, first_and_last):
    channels = list(read(shared / "instruments" / name).values())
    assert [(len(values), *own) for values, *own in channels] == [
        pytest.approx((samples, *clock), rel=1e-8)
    ] * count
    for actual, expected in zip((channels[0][0][0], channels[-1][0][-1]), first_and_last, strict=True):
        assert expected is None or actual == pytest.approx(expected, rel=1e-4)

    (tmp_path / "m.csv").write_text(
        f"file,channel,record,actuator,sensor\n{shared / 'instruments' / name},1,a,1,2"
    )
    lwot.data.import_data(tmp_path / "m.csv", tmp_path / "d.h5")
    data = lwot.load(tmp_path / "d.h5")
    assert data.sampling_rate == clock[0]
    np.testing.assert_array_equal(data.signals[0, 0], channels[0][0][round(-clock[0] * clock[1]) :])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("with_comments", "unevenly sampled"),
        ("multi_time_column", "declares 51200 samples, and holds 3"),
        ("with_empty_fields", "declares 100 samples, and holds 7"),
    ],
)
def test_lvm_files_to_refuse(shared, name, message):
    with pytest.raises(lwot.InputError, match=message):
        read(shared / f"instruments/lvm/{name}.lvm")


TEXTS = {
    "titled": "Time,CH1,CH2\n" + rows(TIMES, *VALUES),
    "bare": rows(TIMES, *VALUES),
    "units in titles": "ZEIT (µs);a [mV];b (mV)\n"
    + rows(1e6 * TIMES, *1e3 * VALUES, separator=";").replace(".", ","),
    "a row of units": "Time\tChannel A\tChannel B\n(us)\t(mV)\t(V)\n\n"
    + rows(1e6 * TIMES, 1e3 * VALUES[0], VALUES[1], separator="\t"),
    "an index": "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-5e-6,5e-7,\n"
    + rows(range(60), *VALUES).replace("\n", ",\n"),
    "an index and times": "n,t [ms],a,b\n" + rows(range(1, 61), 1e3 * TIMES, *VALUES),
    "a header alone": "# Sampling rate: 2 MHz\n# t0 = -5 us\n" + rows(*VALUES, separator="  "),
    "spaces": "# t (s) a b\n" + rows(TIMES, *VALUES, separator=" ", form="{:14.6e}"),
    "a header beside the rows": "Record Length,60,,-5e-6,{},{}\n".format(*VALUES[:, 0])
    + "".join(f",,,{row}\n" for row in rows(TIMES, *VALUES).split()[1:]),
    "time last, and a comment": "a,b,time,note\n"
    + rows(*VALUES, TIMES).replace("\n", ",ok\n").replace("-", "−"),
    "quotes": '"time","a","b"\n' + rows(TIMES, *VALUES, form='"{:.9g}"').replace(".", ","),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text(tmp_path, name):
    assert_holds(read(tmp_path / "a.csv", TEXTS[name]))


@pytest.mark.parametrize("seed", range(60))
def test_text_as_other_people_save_it(tmp_path, seed):
    draw = random.Random(seed)
    separator, (unit, scale) = draw.choice(",;\t"), draw.choice([("s", 1), ("µs", 1e6), ("ms", 1e3)])
    body = rows(
        scale * TIMES, *1e3 * VALUES, separator=separator, form=draw.choice(["{:.9g}", "{:+.7E}", " {:.8f}"])
    )
    lines = (body.replace(".", ",") if separator != "," and draw.random() < 0.5 else body).splitlines()
    lines.insert(
        0, separator.join([draw.choice([str.upper, str.title])("time") + f" [{unit}]", "A (mV)", "B (mV)"])
    )
    lines[:0] = draw.sample(["Panel 7, run 3", "", f"Operator{separator}7", "2024"], draw.randint(0, 3))
    for _ in range(draw.randint(0, 3)):
        lines.insert(draw.randint(0, len(lines)), draw.choice(["", " ", separator * 2]))
    text = draw.choice(["\n", "\r\n", "\r"]).join(lines) + draw.choice(["", "\n"])
    assert_holds(
        read(tmp_path / "a.txt", text.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    )


def test_a_large_file_is_parsed_as_python_parses_it(tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=(2, 40000)) * 10.0 ** random.integers(-25, 25, (2, 40000))
    lines = [
        f"{a!r};{b:.30f}" + "\r\n" * random.integers(1, 3) + ";\n" * (a > 1e22) for a, b in values.T.tolist()
    ]
    expected = np.array([list(map(float, line.split()[0].split(";"))) for line in lines], np.float32).T
    assert_holds(read(tmp_path / "a", "".join(lines)), (None, 0), expected)


def test_a_first_row_that_looks_like_titles_is_data(tmp_path):
    values = np.c_[[1, 2], VALUES]
    assert_holds(read(tmp_path / "a", rows(*values, form="{:.4E}")), (None, 0), values)
    assert_holds(
        read(tmp_path / "a", b"\xef\xbb\xbf" + rows(values[0]).replace(".", ",").encode()),
        (None, 0),
        values[:1],
    )


@pytest.mark.parametrize(
    ("rate", "count", "form"), [(2e7, 5000, "{:.2e}"), (3e6, 900, "{:.6f}"), (12.8e3, 300, "{:.4f}")]
)
def test_rounded_times_give_the_rate_of_their_span(rate, count, form):
    assert clock_of_times(np.array([float(form.format(i / rate - 1e-5)) for i in range(count)])).rate == rate


def test_a_missing_row_is_never_taken_for_rounding():
    for missing in range(1, 59):
        with pytest.raises(lwot.InputError, match=f"unevenly sampled: sample {missing + 1} "):
            clock_of_times(np.delete(np.arange(60) / 1000, missing))


@pytest.mark.parametrize("seed", range(4))
def test_spoilt_text_is_refused_or_keeps_its_other_rows(tmp_path, seed):
    """Whatever one edit does, no sample moves to another time or channel."""
    draw, text = random.Random(seed), TEXTS[["titled", "an index", "units in titles", "spaces"][seed]]
    body = text.index("\n", text.index("\n") + 70)
    for _ in range(300):
        place, length = draw.randrange(body, len(text)), draw.choice([0, 1, 1, 3, 25])
        spoilt = (
            text[:place]
            + draw.choice(["", "", "x", ",", ";", "\n", '"', "\0", "-", " "])
            + text[place + length :]
        )
        try:
            channels = read(tmp_path / "a.csv", spoilt)
        except lwot.InputError:
            continue
        assert len(channels) == 2, spoilt
        for (values, rate, _), expected in zip(channels.values(), VALUES, strict=True):
            assert rate == pytest.approx(2e6, rel=0.01)
            assert len(values) >= 58
            assert (~np.isclose(values[:60], expected[: len(values)])).sum() <= 2, spoilt


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of plain numbers"),
        ("a,b\nc,d\n", "no rows of plain numbers"),
        (TEXTS["titled"] + "3e-5,oops,1\n", "line 62 is '3e-5,oops,1'"),
        (TEXTS["titled"] + "2.5e-5,,1\n", "line 62"),
        (TEXTS["titled"] + "2.5e-5,9.9e37,1\n", "CH1 has no finite value at sample 61"),
        ("Record Length,100\n" + TEXTS["titled"], "declares 100 samples, and holds 60"),
        (TEXTS["spaces"][:-5], "cut short"),
        ("t,a,b\nn/a,0.5,0.25\n" + TEXTS["bare"], "line 2 is"),
        ("12,5\n13,25\n11,7\n", "one number with a decimal comma, or two"),
        ("Time [h],a,b\n" + TEXTS["bare"], "'h' is not a unit of time"),
    ],
    ids=lambda value: value[-20:],
)
def test_text_to_refuse(tmp_path, text, message):
    with pytest.raises(lwot.InputError, match=message):
        read(tmp_path / "a.csv", text)


def test_matlab_5_and_7_3(tmp_path):
    scipy.io.savemat(tmp_path / "5.mat", {"scope": {"data": VALUES.T, "time": TIMES}, "note": "x"})
    with h5py.File(tmp_path / "7.mat", "w", userblock_size=512) as file:
        file["data"], file["Fs"], file["t0"] = 1e3 * VALUES, [[2e6]], [[-5e-6]]
        file["units"] = np.array([[ord("m")], [ord("V")]], np.uint16)
        file["units"].attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "7.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    for name in ("5.mat", "7.mat"):
        assert_holds(read(tmp_path / name))


def test_hdf5_and_numpy(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/a"], file["run/b"] = VALUES
        file["run"].attrs.update(sampling_rate_mhz=2, start=-5e-6)
    np.save(tmp_path / "a.npy", np.c_[TIMES, VALUES.T])
    np.savez(tmp_path / "a.npz", time_us=1e6 * TIMES, signals=VALUES[None])
    for name in ("a.h5", "a.npy", "a.npz"):
        assert_holds(read(tmp_path / name))
    np.save(tmp_path / "a.npy", np.ones((500, 600)))
    with pytest.raises(lwot.InputError, match="either axis"):
        read(tmp_path / "a.npy")


def test_hdf5_cannot_read_other_files(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(400))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (100,), "f4", external=[(str(tmp_path / "secret"), 0, 400)])
    with pytest.raises(lwot.InputError, match="another file"):
        read(tmp_path / "a.h5")


def test_a_huge_channel_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (10**12,), "f4", chunks=(100,))
    with pytest.raises(lwot.InputError, match="1,000,000,000,000 samples"):
        read(tmp_path / "a.h5")


def write_lvm(path):
    path.write_text(lvm_text(VALUES, [2e6, 2e6], -5e-6))
    path.with_suffix(".lvm.pkl").write_bytes(b"not to be unpickled")


@pytest.mark.parametrize("suffix", ["tdms", "uff", "lvm", "npy", "mat"])
def test_a_cut_file_is_an_error(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    properties = {"wf_increment": 5e-7, "wf_start_offset": -5e-6, "unit_string": "mV"}
    writers = {
        "tdms": lambda: write_tdms(path, {"a": 1e3 * VALUES[0], "b": 1e3 * VALUES[1]}, properties),
        "uff": lambda: write_uff(path, VALUES, TIMES),
        "lvm": lambda: write_lvm(path),
        "npy": lambda: np.save(path, np.c_[TIMES, VALUES.T]),
        "mat": lambda: scipy.io.savemat(path, {"t": TIMES, "v": VALUES}),
    }
    writers[suffix]()
    assert_holds(read(path))
    whole = path.read_bytes()
    for cut in (80, 100, 300):
        with pytest.raises(lwot.InputError):
            read(path, whole[:-cut])


def test_choosing_a_channel(tmp_path):
    (tmp_path / "a.csv").write_text("x-axis,2,Sensor B\n" + rows(TIMES, *VALUES))
    with Recording(tmp_path / "a.csv") as recording:
        assert [recording.channel(wanted).name for wanted in ("1", "#2", "sensor_b")] == [
            "2",
            "Sensor B",
            "Sensor B",
        ]
        for wanted, message in (("2", "more than one"), ("3", "its 2 are 2, Sensor B"), ("", "no channel")):
            with pytest.raises(lwot.InputError, match=message):
                recording.channel(wanted)
