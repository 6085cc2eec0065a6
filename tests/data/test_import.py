import csv
import datetime
import random
import resource
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io

import lwot
from lwot.data import Fault, import_data
from lwot.data.manifest.cells import Numbers
from tests.helpers import composite_manifest, relative_error

RATE, BURST = 5e6, 150e3
HEADER = "file,channel,record,actuator,sensor"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def burst(times, start=0.0):
    phase = BURST * (times - start)
    return np.sin(2 * np.pi * phase) * np.sin(np.pi * phase / 5) ** 2 * ((phase > 0) & (phase < 5))


def wave(times, echo=0.3):
    return burst(times, 40e-6) + echo * burst(times, 110e-6)


def scope(name, *channels, rate=RATE, start=0.0, samples=1000):
    times = start + np.arange(samples) / rate
    np.savetxt(name, np.transpose([times, *(own(times) for own in channels or [wave])]), delimiter=",")


def imported(*lines, columns="", **options):
    Path("m.csv").write_text("\n".join([HEADER + columns, *lines]))
    import_data("m.csv", "d.h5", **options)
    return lwot.load("d.h5")


def true_wave(data):
    return wave(np.arange(data.signals.shape[2]) / data.sampling_rate)


def test_records_are_aligned_on_the_trigger_and_cut_to_one_window():
    scope("a", start=-1e-6)
    scope("b", start=-7.13e-6, samples=3000)
    scope("c", start=3.1e-6)
    data = imported("a,1,a,1,2", "b,1,b,1,2", "c,1,c,1,2")
    assert data.signals.shape == (3, 1, 995)
    np.testing.assert_allclose(data.signals[:, 0], [true_wave(data)] * 3, atol=2e-4)


def test_a_shorter_record_cuts_those_before_it():
    scope("long", samples=3000)
    scope("short")
    data = imported("long,,a,1,2", "short,,b,1,2")
    np.testing.assert_array_equal(data.signals[0], data.signals[1])


@pytest.mark.parametrize("rate", [1e6, 1.3e6, 12e6])
def test_resampling_keeps_the_wave_and_does_not_alias(rate):
    scope(
        "a",
        lambda times: 2 + wave(times) + (rate < RATE) * np.sin(2 * np.pi * (rate - BURST) * times),
        start=-2e-5,
    )
    data = imported("a,1,a,1,2", rate=rate)
    assert data.sampling_rate == rate
    np.testing.assert_allclose(data.signals[0, 0, :-30], 2 + true_wave(data)[:-30], atol=2e-3)


@pytest.mark.parametrize("frequency", [None, BURST])
def test_repeats_are_aligned_and_give_the_noise(frequency):
    random = np.random.default_rng(0)
    for name, lag in zip("abc", (0, 30.4, 60.7), strict=True):
        scope(name, lambda times, lag=lag: wave(times - lag / RATE) + 0.01 * random.normal(size=len(times)))
    data = imported(*(f"{name},1,r,1,2" for name in "abc"), frequency=frequency)
    assert (data.signals[0, 0] - true_wave(data)).std() == pytest.approx(0.01 / 3**0.5, rel=0.12)
    assert data.noise[0, 0] == pytest.approx(0.01 / 3**0.5, rel=0.1)


def test_a_wrong_stored_rate_names_both_and_the_manifest_can_mend_it():
    np.savez("a.npz", fs=1.2e6, data=wave(np.arange(3000) / 12e6))
    with pytest.raises(lwot.InputError, match="1.2 MHz, the stated 150 kHz burst shows up at 15 kHz"):
        imported("a.npz,1,a,1,2,150", columns=",frequency [kHz]")
    assert (
        imported("a.npz,1,a,1,2,150,12 MHz", columns=",frequency [kHz],sampling_rate").sampling_rate == 12e6
    )


def test_dead_clipped_and_drive_channels_are_named(run):
    noise = np.random.default_rng(0).normal(size=1000)
    channels = [
        lambda times: burst(times) + 3e-3 * noise,
        np.zeros_like,
        lambda times: wave(times).clip(-1, 0.7),
        lambda times: (20 * wave(times)).round(),
        lambda times: 5 * burst(times) + wave(times),
    ]
    scope("a", *channels)
    data = imported(*(f"a,{number},r,6,{number}" for number in range(1, 6)), rate=1e6)
    assert data.faults[0].tolist() == [Fault.DRIVE, Fault.DEAD, Fault.CLIPPED, 0, 0]
    shown = run("show d.h5")
    for words in ("6 → 1 is like the drive", "6 → 2 is dead", "6 → 3 is clipped", "at 1 MHz"):
        assert words in shown
    assert Path("d.h5.png").exists()
    assert not imported("a,3,r,1,2", "a,4,r,1,2").faults.any()  # the sound repeat stands


def test_each_record_gets_the_best_of_the_other_healthy_ones_unless_it_names_one():
    for name, delay in zip("abcde", (0, 1e-7, 1e-6, 0.9e-6, 0), strict=True):
        scope(name, lambda times, delay=delay: wave(times - delay))
    lines = (
        "a,1,a,1,2,true,,20",
        "b,1,b,1,2,true,,21",
        "c,1,c,1,2,true,,50",
        "d,1,d,1,2,,,",
        "e,1,e,1,2,false,c,",
    )
    data = imported(*lines, columns=",healthy,baseline,temperature")
    np.testing.assert_array_equal(data.baselines, data.signals[[1, 0, 1, 2, 2]])
    assert data.baseline_temperatures.tolist() == [21, 20, 21, 50, 50]
    assert len(lwot.data.DataFile("d.h5")[3:].baselines) == 1
    assert imported("a,1,a,1,2").baselines is None


TABLE = [
    [
        "file",
        "channel",
        "record",
        "actuator",
        "sensor",
        "healthy",
        "x [mm]",
        "y [mm]",
        "sampling_rate [MHz]",
        "trigger [µs]",
        "time",
    ],
    ["sub/a.txt", 1, "sound", 1, 2, True, "", "", 2.5, 4, datetime.datetime(2024, 3, 14, 9, 30)],
    ["sub/a.txt", 2, "cracked µ", 1, 2, False, 120.5, 40, 2.5, 4, datetime.datetime(2024, 4, 2)],
]


def assert_is_the_table(data):
    assert (data.names.tolist(), data.healthy.tolist(), data.sampling_rate) == (
        ["sound", "cracked µ"],
        [1, 0],
        2.5e6,
    )
    assert (data.label_names, data.label_units) == (("x", "y"), ("mm", "mm"))
    np.testing.assert_allclose(data.labels, [[np.nan] * 2, [0.1205, 0.04]])
    assert data.times.tolist() == [row[-1] for row in TABLE[1:]]
    np.testing.assert_allclose(data.signals[0, 0], true_wave(data), atol=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_a_manifest_as_other_people_save_it(seed):
    Path("sub").mkdir()
    times = (np.arange(600) - 10) / 2.5e6
    np.savetxt("sub/a.txt", np.c_[wave(times), wave(times, 0.5)])
    draw = random.Random(seed)
    titles = [
        draw.choice(
            [
                str,
                lambda t: t.title().replace("Μ", "μ" if seed % 4 == 0 else "u"),
                lambda t: t.replace("_", " ").replace("[", "(").replace("]", ")"),
            ]
        )(t)
        for t in TABLE[0]
    ]
    table = [["Panel 7"]] * draw.randint(0, 2) + [titles, TABLE[1], [""] * draw.randint(0, 9), TABLE[2]]
    if seed % 4 == 0:
        book = openpyxl.Workbook()
        sheet = book.create_sheet()
        for row in table:
            sheet.append(row)
        book.save(name := "m.xlsx")
    else:
        separator, form = (
            draw.choice(",;\t"),
            draw.choice(["%Y-%m-%dT%H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"]),
        )
        spell = {
            float: lambda v: str(v).replace(".", draw_mark),
            datetime.datetime: lambda v: v.strftime(form),
        }
        spell |= {
            bool: draw.choice([str, int, lambda v: "yes" if v else "No"]),
            str: lambda v: v.replace("sub/", "sub\\"),
        }
        draw_mark = draw.choice(".,")
        with Path(name := "m.csv").open(
            "w", newline="", encoding=draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        ) as stream:
            csv.writer(stream, delimiter=separator).writerows(
                [spell.get(type(v), str)(v) for v in row] for row in table
            )
    import_data(name, "d.h5")
    assert_is_the_table(lwot.load("d.h5"))


def test_numbers_are_read_or_called_ambiguous():
    draw = random.Random(0)
    for _ in range(2000):
        value, (group, mark) = (
            draw.randrange(-(10**8), 10**8) / 10 ** draw.randint(0, 6),
            draw.choice([",.", ".,", " ,", "'."]),
        )
        text = f"{value:,}".translate({ord(","): group * draw.randint(0, 1), ord("."): mark})
        assert Numbers([text, f"0{mark}5"], ";").quantity(text)[0] == pytest.approx(value)
    for text in ("10.000", "10,000"):
        with pytest.raises(lwot.InputError, match="could be 10000 or 10"):
            Numbers([text], ";").quantity(text)


def test_all_faults_are_listed_at_once(run):
    scope("a", wave, wave, wave, wave, wave)
    np.savetxt("bare", wave(np.arange(900) / RATE))
    Path("junk").write_text("not a signal")
    lines = [
        "a,1,r1,1,2,maybe,,",
        "a,9,r2,1,2,,,",
        "absent,1,r3,1,2,,,",
        "junk,1,r4,1,2,,,",
        "bare,1,r5,1,2,,,",
        "a,2,r6,0,2,,,",
        "a,3,r7,1,2,,r99,",
        "a,4,r8,1,2,,,12",
        "a,5,r8,1,2,,,13",
        "a,5,r9,1,2,,,1O",
    ]
    Path("m.csv").write_text("\n".join([HEADER + ",healthy,baseline,x [mm]", *lines]))
    message = run("import m.csv -o d.h5", fails=True)
    for expected in (
        "row 2 (a), healthy: expected true, false or nothing, got 'maybe'",
        "row 3 (a): it has no channel '9'",
        "row 4 (absent): there is no such file",
        "row 5 (junk): it has no rows of plain numbers",
        "row 6 (bare): the file has no sampling rate",
        "row 7 (a), actuator: expected a transducer's number, from 1",
        "row 8 (a): its baseline, 'r99', is not a record",
        "row 10 (a): x differs from row 9",
        "row 11 (a): row 10 has the same channel",
        "row 11 (a), x: 'O' is not a unit of length",
    ):
        assert expected in message
    assert sorted(path.name for path in Path().iterdir()) == ["a", "bare", "junk", "m.csv"]


@pytest.mark.parametrize(
    ("lines", "columns", "message"),
    [
        ([], "", "rows below it"),
        (["a,1,r,1,2,5"], ",x", r"give its unit, as in 'x \[mm\]'"),
        (["a,1,r,1,2,20"], ",temprature", "did you mean temperature"),
        (["a,1,r,1,2,5000"], ",trigger", "sample 5,000, outside its 1,000"),
        (["a,1,r,1,2,4e6"], ",sampling_rate", "5 MHz, and the manifest's 4 MHz"),
        (["a,1,r,1,2,1,5"], ",x [mm]", "more cells than there are titles"),
        (["a,1,r,1,2,1,", "a,2,s,1,2,1,1"], ",x [mm],y [mm]", "some labels, but no y"),
        (["a,1,r,1,2", "a,2,s,1,3"], "", "record 'r' has 1 of the 2 paths, and none from 1 to 3"),
        (["a,1,r,1,2,1e5", "a,2,s,1,2,15e4"], ",frequency", "100 kHz, 150 kHz: choose one"),
    ],
)
def test_manifest_faults(lines, columns, message):
    scope("a", wave, wave)
    with pytest.raises(lwot.InputError, match=message):
        imported(*lines, columns=columns)


def test_a_draft_needs_only_its_transducers(run):
    Path("lab").mkdir()
    scope("lab/=a.csv", wave, wave)
    with zipfile.ZipFile("lab/more.zip", "w") as archive:
        archive.write("lab/=a.csv", "in/b.csv")
    Path("lab/notes.txt").write_text("words")
    assert "Skipped lab/notes.txt" in run("import lab -o m.csv")
    header, *rows = csv.reader(Path("m.csv").read_text("utf-8-sig").splitlines())
    assert rows[0][:3] == ["lab/=a.csv", "1", "'=a"]
    with Path("m.csv").open("w") as stream:
        csv.writer(stream).writerows([header, *([*row[:3], 3, row[1], *row[5:]] for row in rows)])
    assert "filled in" in run("import lab -o m.csv", fails=True)
    assert "2 records: 0 labelled, 1 healthy" in run("import m.csv -o d.h5 --healthy =*")
    assert lwot.load("d.h5").names.tolist() == ["=a", "more.zip/in/b"]
    assert "it is also an input" in run("import m.csv -o lab/more.zip", fails=True)
    assert "shows up at 150 kHz" in run("import m.csv -o d.h5 --frequency 40kHz", fails=True)
    run("import m.csv -o d.h5 --panel C0 --frequency 150kHz")
    assert lwot.load("d.h5").transducers[2].tolist() == [0.4, 0.16]


def test_the_measured_aluminium(shared):
    archive = shared / "measured/aluminium_modes.zip"
    lines = [
        f"{archive}/180k_CH{a}CH{s}_F11,1,plate,{a + 1},{s + 1},5,5000,180" for a in (0, 3) for s in (1, 2)
    ]
    data = imported(*lines, columns=",sampling_rate [MHz],trigger,frequency [kHz]")
    with zipfile.ZipFile(archive) as opened:
        expected = np.loadtxt(opened.open("180k_CH3CH2_F11"), np.float32)[5000:]
    np.testing.assert_array_equal(data.signals[0, 3], expected)
    assert (data.sampling_rate, data.faults.any()) == (5e6, False)


def test_the_measured_composite(shared):
    import_data(composite_manifest(shared, Path("m.csv")), "d.h5")
    data = lwot.load("d.h5")
    assert (data.signals.shape, data.sampling_rate, data.faults.any()) == ((12, 1, 40000), 5e7, False)
    import_data(composite_manifest(shared, Path("m.csv"), as_repeats=True), "d.h5", rate=2e6)
    averaged = lwot.load("d.h5")
    assert (averaged.noise < 0.1 * averaged.signals[..., 130:400].std(2)).all()


def write_ogw(folder, khz=100, echo=0.3):
    Path(folder).mkdir(parents=True, exist_ok=True)
    times = (np.arange(3000) - 200) / 1e7 * khz / 150
    with h5py.File(f"{folder}/pc_f{khz}kHz.h5", "w") as file:
        file["pitchcatch/catch"] = np.arange(1, 67)[:, None] * wave(times, echo)
        file["pitchcatch/pitch"] = np.tile(burst(times), (66, 1))
        file["command/pitchcatch/channels"] = np.transpose(np.triu_indices(12, 1))
        file["command/pitchcatch/sampling_frequency"], file["command/pitchcatch/signal_frequency"] = (
            [1e7],
            [1e3 * khz],
        )
        file["Temperature/values"], file["CTC/Temperature"] = [22, 24], [19]


def test_open_guided_waves(run):
    for folder in ("20180604T164628_baseline_1", "20180605T083453_D4", "20180606T083453_D25_D28"):
        for khz in (100, 200):
            write_ogw(f"set1/{folder}", khz, echo=len(folder) / 100)
    assert "100 kHz, 200 kHz: choose one" in run("import set1 -o d.h5", fails=True)
    run("import set1 -o d.h5 --frequency 200kHz")
    data = lwot.load("d.h5")
    np.testing.assert_allclose(data.labels, [[np.nan] * 2, [0.065, 0.4], [np.nan] * 2])
    assert (data.healthy.tolist(), data.temperatures[0], data.times[1]) == (
        [1, 0, 0],
        23,
        np.datetime64("2018-06-05T08:34:53"),
    )
    assert data.transducers[[0, 11]].tolist() == [[0.45, 0.47], [0.05, 0.03]]
    assert relative_error(data.baselines[0, 65], 66 * wave(np.arange(2800) / 1e7 * 200 / 150, 0.26)) < 1e-5

    Path("set2").mkdir()
    for state in ("OGW_CFRP_Temperature_udam", "OGW_CFRP_Temperature_dam_D12"):
        write_ogw(f"{state}/20181213T093124")
        with zipfile.ZipFile(f"set2/{state}.zip", "w") as archive:
            archive.write(f"{state}/20181213T093124/pc_f100kHz.h5")
    run("import set2 -o d.h5 --rate 1MHz")
    np.testing.assert_allclose(lwot.load("d.h5").labels, [[0.195, 0.33], [np.nan] * 2])
    with h5py.File("set1/20180605T083453_D4/pc_f100kHz.h5", "a") as file:
        file["command/pitchcatch/channels"][0] = [0, 12]
    assert "D4/pc_f100kHz.h5: expected 66 pairs" in run("import set1 -o d.h5 --frequency 100kHz", fails=True)


def test_remap(run):
    times = np.arange(500) / 2e6
    for state in ("late/State_1_2019_11_2_9_0_0", "early/State_7_2019_2_10_9_0_0"):
        for sender in (1, 3):
            Path(folder := f"remap/{state}/150kHz_5cycles/Actionneur{sender}").mkdir(parents=True)
            heard = [number * wave(times - 1e-5) for number in range(1, 9) if number != sender]
            for repeat in (1, 2):
                table = np.transpose([times, burst(times, 1e-5), *heard])
                scipy.io.savemat(f"{folder}/measured_data_rep_{repeat}.mat", {"Time_Response": table})
    run("import remap -o d.h5 --healthy early/*")
    data = lwot.load("d.h5")
    assert (data.healthy.tolist(), data.signals.shape, data.sampling_rate) == ([1, 0], (2, 14, 480), 2e6)
    np.testing.assert_allclose(data.signals[1], (data.paths[:, 1:] + 1) * true_wave(data), atol=1e-4)


@pytest.mark.parametrize("stop", ["full disk", signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_nothing_is_lost(stop):
    np.save("a.npy", np.random.default_rng(0).normal(size=(4, 30000)))
    Path("m.csv").write_text(
        "\n".join([HEADER + ",sampling_rate", *(f"a.npy,{n},{n},1,2,1e6" for n in range(1, 5))])
    )
    Path("d.h5").write_text("earlier")
    program = "import os, lwot.cli, lwot.data.storage as s\n"
    if stop == "full disk":
        program += f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (200000, 200000))\n"
    else:
        program += (
            f"s.Writer.finish = lambda *_: os.kill(os.getpid(), {stop:d}) or os.read(os.pipe()[0], 1)\n"
        )
    done = subprocess.run(
        [sys.executable, "-c", program + "lwot.cli.main()", "import", "m.csv", "-o", "d.h5"],
        capture_output=True,
        text=True,
    )
    assert done.returncode
    assert "Traceback" not in done.stderr
    assert stop != "full disk" or "cannot write d.h5" in done.stderr
    assert Path("d.h5").read_text() == "earlier"
    assert stop == signal.SIGKILL or not list(Path().glob("*.partial"))
