"""One manifest for every visit: patterns of files' names, headers and logs."""

import csv
import datetime as dt
import shutil
import zipfile
from pathlib import Path

import h5py
import nptdms
import numpy as np
import openpyxl
import pytest
import scipy.io

import lwot
from lwot.data import import_data

TIMES = np.arange(120) / 1e6
WAVE = np.sin(2e5 * np.pi * TIMES) * np.exp(-(((TIMES - 6e-5) / 2e-5) ** 2))
PATHS = [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n", "utf-8")


def scope(name, actuator=1, visit=0, header=()):
    """Each channel's size says whose it is: 100 times the visit, 10 times the actuator, and the sensor."""
    sizes = 100 * visit + 10 * actuator + np.arange(1, 4)
    rows = [",".join(f"{value:.6e}" for value in row) for row in np.c_[TIMES, WAVE[:, None] * sizes]]
    write(name, *header, "Time [s],CH1,CH2,CH3", *rows)


def visits(*names, file="A{}.csv"):
    for number, name in enumerate(names):
        for actuator in (1, 2, 3):
            scope(f"{name}/{file.format(actuator)}", actuator, number)


def rig(pattern, titles="", cells=""):
    write("rig.csv", f"file,channel,sensor{titles}", *(f"{pattern},CH{n},{n}{cells}" for n in (1, 2, 3)))


def imported(manifest="rig.csv", **options):
    notes = import_data(manifest, "d.h5", **options)
    return lwot.load("d.h5"), "\n".join(notes)


def sizes_of(data):
    return (data.signals @ WAVE / (WAVE @ WAVE)).round().astype(int)


def assert_are_visits(data, count):
    assert sorted(data.paths.tolist()) == PATHS
    expected = 100 * np.arange(count)[:, None] + (data.paths + 1) @ [10, 1]
    np.testing.assert_array_equal(sizes_of(data), expected)


def test_a_year_of_visits_imports_from_one_pattern(run):
    days = [dt.date(2026, 1, 1) + dt.timedelta(number) for number in range(365)]
    visits(*(f"visits/{day}_0930" for day in days))
    hours = [dt.datetime(2026, 1, 1) + dt.timedelta(hours=hour) for hour in range(365 * 24)]
    readings = (f"{hour:%d/%m/%Y,%H:%M},{32 + 0.009 * number:.3f},50" for number, hour in enumerate(hours))
    write("logger.csv", "Logger 7", "Date,Time,Temp (°F),Battery", *readings)

    run("import visits -o rig.csv --pattern {record}/A{actuator}.csv")
    titles, *rows = csv.reader(Path("rig.csv").read_text("utf-8-sig").splitlines())
    assert (titles[:3], len(rows)) == (["file", "channel", "sensor"], 3)
    write("rig.csv", ",".join(titles[:3]), *(f"{file},{channel},{channel[-1]}" for file, channel, *_ in rows))
    said = run("import rig.csv -o year.h5 --log logger.csv --healthy 2026-01*")

    data = lwot.load("year.h5")
    assert_are_visits(data, 365)
    assert data.times.tolist() == [dt.datetime.combine(day, dt.time(9, 30)) for day in days]
    np.testing.assert_allclose(data.temperatures, 0.005 * (24 * np.arange(365) + 9.5), atol=1e-6)
    assert data.healthy.tolist() == [day.month == 1 for day in days]
    assert data.labels is None
    assert "own channel is left out of 1,095 file(s)" in said
    assert "In logger.csv, the column 'Battery' has no use here" in said
    assert "31 records" in run("import rig.csv -o march.h5 --only 2026-03*")


@pytest.mark.parametrize(
    ("pattern", "names", "first", "time", "celsius"),
    [
        ("{record}", ["visit 9", "visit 10"], "visit 9", None, None),
        ("{record}", ["p7_20260105", "p7_20260201"], "p7_20260105", "2026-01-05", None),
        ("{date}", ["01-02-2026", "13-02-2026"], "01-02-2026", "2026-02-01", None),
        ("{date}", ["13.01.2026", "01.02.2026"], "13.01.2026", "2026-01-13", None),
        ("{date [yymmdd]}", ["260105", "260106"], "260105", "2026-01-05", None),
        ("{year}/{month}/{day}", ["2026/01/05", "2026/02/01"], "2026-01-05", "2026-01-05", None),
        (
            "{date}/{time}",
            ["2026-01-05/0930", "2026-01-05/1400"],
            "2026-01-05 0930",
            "2026-01-05T09:30",
            None,
        ),
        (
            "{time [Europe/Paris]}",
            ["20260105T0930", "20260701T0930"],
            "20260105T0930",
            "2026-01-05T08:30",
            None,
        ),
        ("{date}_T{temperature}", ["2026_01_05_T-5.5", "2026_01_06_T20"], "2026_01_05", "2026-01-05", -5.5),
        ("{record}_{temperature}F", ["a_b_68F", "c_50f"], "a_b", None, 20),
        ("{record}_{temperature}_F", ["a_68_F", "b_50_F"], "a", None, 20),
        ("{record} {temperature} deg F", ["a 68 deg F", "b 50 deg F"], "a", None, 20),
        ("{temperature}_F{record}", ["20_F1", "21_F2"], "1", None, 20),
        ("{year}/{date}", ["2026/2026-01-05", "2026/2026-02-02"], "2026-01-05", "2026-01-05", None),
        ("{year}/{month}/{record}", ["2026/01/a", "2026/02/b"], "a", None, None),
        ("{year}/{month}", ["2026/March", "2026/April"], "2026-03", None, None),
        ("day {day}", ["day 9", "day 10"], "9", None, None),
        ("{record}", ["p7 13-01-2026", "p7 02-02-2026"], "p7 13-01-2026", "2026-01-13", None),
        ("{record}", ["05.01.2026_0930", "02.02.2026_0930"], "05.01.2026_0930", "2026-01-05T09:30", None),
        ("{record}", ["5Jan2026", "2Feb2026"], "5Jan2026", "2026-01-05", None),
        ("*/{record} {temperature [K]}", ["x/a 293p15", "y/b 280"], "a", None, 20),
    ],
)
def test_names_give_records_times_and_temperatures(pattern, names, first, time, celsius):
    visits(*(f"v/{name}" for name in names))
    rig(f"v/{pattern}/A{{actuator}}.csv")
    data, _ = imported()
    assert_are_visits(data, 2)
    assert data.names[0] == first
    assert data.labels is None
    assert data.times is None if time is None else data.times[0] == np.datetime64(time)
    assert data.temperatures is None if celsius is None else data.temperatures[0] == pytest.approx(celsius)


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("2026-01-05T09-30-00+0200", "07:30"),
        ("20260105T093000-0500", "14:30"),
        ("20260105_0930-0002", "09:30"),
        ("2026-01-05_0930+10", "09:30"),
        ("2026-01-05_0930_UTC-5", "14:30"),
        ("2026-01-05 09-30-00 PM", "21:30"),
        ("2026-01-05_0930_amplified", "09:30"),
        ("2026-01-05_1200N", "00:00"),
    ],
)
def test_the_time_in_a_records_name_keeps_its_zone_and_its_half_of_the_day(name, time):
    visits(f"v/{name}")
    rig("v/{record}/A{actuator}.csv")
    assert imported()[0].times[0] == np.datetime64(f"2026-01-05T{time}")


def test_names_whose_order_is_in_doubt():
    visits("v/05-01-2026", "v/02-02-2026")
    rig("v/{record}/A{actuator}.csv")
    with pytest.raises(lwot.InputError, match="could be 5 January 2026 or 1 May 2026"):
        imported()
    rig("v/{record}/A{actuator}.csv", ",date [dd-mm-yyyy]", ",")
    assert_are_visits(imported()[0], 2)
    visits("w/March", "w/April")
    rig("w/{record}/A{actuator}.csv")
    assert "in order of name, and 'March' is the last" in imported()[1]


@pytest.mark.parametrize(
    ("stamp", "gap"), [("{date}/{time}", "/"), ("{record}/{time}", "/"), ("{date}", "_"), ("{time}", "T")]
)
def test_each_file_of_a_visit_may_have_its_own_time(stamp, gap):
    for visit, day in enumerate(("2026-01-05", "2026-02-02")):
        for actuator in (1, 2, 3):
            scope(f"v/{day}{gap}0930{15 * actuator}_A{actuator}.csv", actuator, visit)
    rig(f"v/{stamp}_A{{actuator}}.csv")
    data, _ = imported()
    assert_are_visits(data, 2)
    assert data.names.tolist() == ["2026-01-05", "2026-02-02"]
    assert data.times[0] == np.datetime64("2026-01-05T09:30:15")


def test_a_dated_name_takes_its_time_of_day_from_a_header_and_its_zone_from_a_title():
    scope("v/2026-01-05/A1.csv", header=["Time: 09:30:15"])
    rig("v/{record}/A{actuator}.csv", ",time [Europe/Paris]", ",{header:Time}")
    assert imported()[0].times[0] == np.datetime64("2026-01-05T08:30:15")


def test_a_record_column_parts_the_visits_of_a_day_and_a_field_keeps_its_unit():
    visits("v/2026-01-05_50F", "v/2026-01-05_68F")
    pattern = "v/{date}_{temperature}F/A{actuator}.csv"
    rig(pattern)
    with pytest.raises(lwot.InputError, match="fill a record column"):
        imported()
    rig(pattern, ",record,temperature", ",{date} at {temperature},{temperature}")
    data, _ = imported()
    assert_are_visits(data, 2)
    assert data.temperatures.tolist() == [10, 20]


def test_wiring_that_changes_with_the_actuator_and_pulse_echo():
    visits("v/a", "v/b")
    pattern = "v\\{record}\\A{actuator}.csv"
    write("rig.csv", "file,channel,actuator,sensor", f"{pattern},CH1,1,1", f"{pattern},CH1,2,3")
    data, notes = imported()
    assert data.paths.tolist() == [[0, 0], [1, 2]]
    assert sizes_of(data).tolist() == [[11, 21], [111, 121]]
    assert "v/a/A3.csv, v/b/A3.csv" in notes


def test_a_file_for_each_path_with_labels_and_a_frequency_in_its_name():
    for name in ("x120mm_y40mm/100kHz_1to2", "x120mm_y40mm/100kHz_2to1", "x120mm_y40mm/150kHz_1to2"):
        Path("v", name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(f"v/{name}", fs=1e6, data=WAVE)
    write("rig.csv", "file", "v/x{x}mm_y{y}mm/{frequency}kHz_{actuator}to{sensor}.npz")
    data, _ = imported(frequency=1e5)
    assert (data.paths.tolist(), data.frequency) == ([[0, 1], [1, 0]], 1e5)
    np.testing.assert_allclose(data.labels, [[0.12, 0.04]])


def test_the_draft_of_a_file_for_each_channel_fits_them_all(run):
    for sensor in (2, 3):
        rows = (f"{time:.6e},{sensor * value:.6e}" for time, value in zip(TIMES, WAVE, strict=True))
        write(f"v/a/A1_CH{sensor}.csv", f"Time [s],CH{sensor}", *rows)
    run("import v -o rig.csv --pattern {record}/A{actuator}_CH{sensor}.csv")
    assert sizes_of(imported()[0]).tolist() == [[2, 3]]
    run("import v -o wired.csv --pattern {record}/A{actuator}_{channel}.csv")
    _, *rows = csv.reader(Path("wired.csv").read_text("utf-8-sig").splitlines())
    assert [row[1] for row in rows] == ["CH2", "CH3"]


def test_a_folders_name_may_say_that_it_is_healthy():
    visits("v/2026-01-05_Healthy", "v/2026-02-02_damaged")
    rig("v/{date}_{healthy}/A{actuator}.csv")
    assert imported()[0].healthy.tolist() == [True, False]


def test_only_a_repeat_field_makes_repeats():
    for repeat, visit in ((1, 0), (2, 2)):
        scope(f"v/a/A1_{repeat}.csv", 1, visit)
    rig("v/{record}/A{actuator}_{repeat}.csv")
    assert sizes_of(imported()[0]).tolist() == [[112, 113]]
    rig("v/{record}/A{actuator}_*.csv")
    with pytest.raises(lwot.InputError, match="v/a/A1_1.csv and v/a/A1_2.csv both give the same path"):
        imported()


def test_zips_count_as_folders():
    visits("v/2026-01-05", "v/2026-01-06")
    shutil.make_archive("all", "zip", "v")
    shutil.make_archive("v/2026-01-06", "zip", "v/2026-01-06")
    shutil.rmtree("v/2026-01-06")
    with zipfile.ZipFile("all.zip", "a") as archive:
        archive.writestr("2026-01-05/notes.txt", "words")
    for root in ("v", "all.zip"):
        rig(root + "/{record}/A{actuator}.csv")
        data, notes = imported()
        assert_are_visits(data, 2)
        assert data.names.tolist() == ["2026-01-05", "2026-01-06"]
    assert "all.zip/2026-01-05/notes.txt" in notes


def test_what_does_not_fit_and_what_is_missing_are_named(run):
    visits(*(f"2026-01-{day:02}" for day in range(1, 26)), "2026-01-05 again")
    for day in range(1, 26):
        write(f"2026-01-{day:02}/screen.png", "")
    Path("2026-01-26").mkdir()
    Path("2026-01-07/A2.csv").unlink()
    scope("2026-01-09/A4.csv")
    rig("{date}/A{actuator}.csv")
    message = run("import rig.csv -o d.h5", fails=True)
    assert "has 2 fault(s)" in message
    assert "'2026-01-07' has 4 of the 9 paths, and none from 2 to 1" in message
    assert "(2026-01-09/A4.csv): record '2026-01-09' has a path from 4 to 1" in message
    said = run("import rig.csv -o d.h5 --skip 2026-01-07 --skip *09")
    assert "skipped: 2026-01-05 again/, 2026-01-26/, 2026-01-01/screen.png and 24 like it." in said
    assert "23 records" in said


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("v/{record}/B{actuator}.csv", "no file fits the pattern.* v/a/A1.csv"),
        ("absent/{record}/A{actuator}.csv", "no file fits the pattern"),
        ("v/*/A{actuator}.csv", "nothing tells its records apart"),
        ("v/{run}/A{actuator}.csv", "{run}, which is no column"),
        ("v/{record}/A1.csv", "actuator is empty"),
    ],
)
def test_faults_of_a_pattern(pattern, message):
    visits("v/a")
    rig(pattern)
    with pytest.raises(lwot.InputError, match=message):
        imported()


@pytest.mark.parametrize(
    ("row", "message"),
    [("v/{record}/B2.csv,CH1,2,1", "no file fits"), ("v/{record}/A{actuator}.csv,CH1,4,1", "no file that")],
)
def test_a_row_that_stands_for_no_file_is_a_fault(row, message):
    visits("v/a")
    write("rig.csv", "file,channel,actuator,sensor", "v/{record}/A1.csv,CH2,1,2", row)
    with pytest.raises(lwot.InputError, match=f"row 3: {message}"):
        imported()


def test_a_logger_in_local_time_runs_through_the_change_of_the_clocks():
    visits("v/2026-10-25T1100Z")
    rig("v/{record}/A{actuator}.csv")
    write("log.csv", "time [Europe/Paris],temperature", *(f"2026-10-25 {n}:00,{n}" for n in range(24)))
    assert imported(logs=["log.csv"])[0].temperatures.tolist() == [12]


def test_one_fault_in_many_files_is_not_listed_for_each():
    visits(*(f"v/{number}" for number in range(20)))
    write("rig.csv", "file,channel,sensor", "v/{record}/A{actuator}.csv,CH9,9")
    with pytest.raises(lwot.InputError, match=r"no channel 'CH9'.* \(and so for 55 more files\)$"):
        imported()


def test_a_fault_in_every_row_of_a_log_does_not_flood_the_terminal():
    visits("v/2026-01-05")
    rig("v/{date}/A{actuator}.csv")
    write("log.csv", "time,temperature", *["05/01/2026 09:30,20"] * 1000)
    with pytest.raises(lwot.InputError, match="900 more faults follow") as error:
        imported(logs=["log.csv"])
    assert len(str(error.value).splitlines()) == 101


def test_a_file_with_braces_in_its_name_is_no_pattern():
    scope("{record}.csv")
    write("m.csv", "file,channel,record,actuator,sensor", "{record}.csv,CH2,a,1,2")
    assert imported("m.csv")[0].names.tolist() == ["a"]


def test_a_pattern_and_a_log_in_workbooks():
    visits("v/2026-01-05", "v/2026-02-02")
    tables = {
        "rig.xlsx": [["File", "Channel", "Sensor"], *(["v/{date}/A{actuator}.csv", n, n] for n in (1, 2, 3))],
        "log.xlsx": [["Record", "Temp"], [dt.date(2026, 1, 5), 20], [dt.date(2026, 2, 2), 12.5]],
    }
    for name, rows in tables.items():
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
    data, _ = imported("rig.xlsx", logs=["log.xlsx"])
    assert_are_visits(data, 2)
    assert data.temperatures.tolist() == [20, 12.5]


def test_a_log_of_records_gives_times_marks_and_labels_and_a_logger_the_rest():
    visits("v/a", "v/b", "v/c")
    rig("v/{record}/A{actuator}.csv")
    write(
        "visits.csv",
        "record;time;healthy;x [mm];y [mm];temperature",
        "a;2026-01-05 09:00;yes;;;",
        "b;2026-02-02 09:00;no;120,5;40;18",
        "z;2026-03-02 09:00;;;;",
    )
    write("logger.csv", "time,T [°C]", "2026-01-05 08:00,10", "2026-01-05 12:00,14", "2026-02-02 09:00,3")
    data, notes = imported(logs=["logger.csv", "visits.csv"])
    assert data.healthy.tolist() == [True, False, False]
    np.testing.assert_allclose(data.labels, [[np.nan] * 2, [0.1205, 0.04], [np.nan] * 2])
    np.testing.assert_allclose(data.temperatures, [11, 18, np.nan])
    assert "records that are not there: 'z'" in notes
    assert "is unknown: c." in notes
    with pytest.raises(lwot.InputError, match="'b' is marked as not healthy"):
        imported(logs=["visits.csv"], healthy=["*"])
    with pytest.raises(lwot.InputError, match="also an input"):
        shutil.copy("visits.csv", "visits.h5")
        import_data("rig.csv", "visits.h5", logs=["visits.h5"])


def test_a_temperature_is_not_made_up_far_from_any_reading():
    visits("v/2026-01-05", "v/2026-01-06", "v/2026-01-07_1200", "v/2026-01-08_0930")
    rig("v/{date}/A{actuator}.csv")
    readings = {"05 06:00": 20, "05 18:00": 22, "06 06:00": 5, "06 14:00": 25, "08 09:00": 7}
    write("log.csv", "time,temperature", *(f"2026-01-{time},{celsius}" for time, celsius in readings.items()))
    data, notes = imported(logs=["log.csv"])
    np.testing.assert_allclose(data.temperatures, [21, np.nan, np.nan, 7])
    assert "is unknown: 2026-01-06, 2026-01-07_1200" in notes


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (["date,healthy", "2026-01-05,yes"], "could be about any of 2026-01-05_0900, 2026-01-05_1500"),
        (["time,temperature", "2026-01-05T09:00Z,20"], "its time has no zone"),
        (["record,healthy", "monday,yes"], "no record has a name that the log gives"),
        (["time,temperature", "2026-01-05 09:00,ERR"], "log.csv, row 2, temperature: expected a number"),
        (["time,probe,temp", "2026-01-05 09:00,panel,20", "2026-01-05 09:00,air,3"], "one thermometer"),
        (["time,temperature", ",20"], "row 2: it has no time"),
        (["temperature", "20"], "log.csv: expected a row of titles"),
    ],
)
def test_faults_of_a_log(log, message):
    visits("v/2026-01-05_0900", "v/2026-01-05_1500")
    rig("v/{date}/A{actuator}.csv")
    write("log.csv", *log)
    with pytest.raises(lwot.InputError, match=message):
        imported(logs=["log.csv"])


def test_a_log_of_days_marks_dated_folders():
    visits("v/2026-01-05_0900", "v/2026-01-06_0900")
    rig("v/{date}/A{actuator}.csv")
    write("log.csv", "date,healthy,temperature", "5 Jan 2026,yes,20", "6 Jan 2026,,21")
    data, _ = imported(logs=["log.csv"])
    assert (data.healthy.tolist(), data.temperatures.tolist()) == ([True, False], [20, 21])


def test_times_and_temperatures_from_the_headers_of_text():
    for name, day in (("a", "01/02/2026"), ("b", "13/02/2026")):
        scope(f"v/{name}/A1.csv", header=[f'"Date","{day}"', "Time: 09:30:15", "Panel temp (°F),68"])
    rig("v/{record}/A{actuator}.csv", ",time,temperature", ",{header:Date} {header:Time},{header:panel temp}")
    data, _ = imported()
    assert (data.times[0], data.temperatures[0]) == (np.datetime64("2026-02-01T09:30:15"), 20)
    rig("v/{record}/A{actuator}.csv", ",time", ",{header:Stamp}")
    with pytest.raises(lwot.InputError, match="has no field 'Stamp'; it has Date, Time, Panel temp"):
        imported()


def test_a_value_below_its_name_in_a_header():
    scope("v/a/A1.csv", header=["Segment,TrigTime,TimeSinceSegment1", "#1,01-Feb-2026 09:30:15,0"])
    rig("v/{record}/A{actuator}.csv", ",time", ",{header:TrigTime}")
    assert imported()[0].times[0] == np.datetime64("2026-02-01T09:30:15")


@pytest.mark.parametrize("kind", ["npz", "mat", "h5", "tdms"])
def test_times_and_temperatures_from_the_fields_of_other_files(kind):
    fields = {"stamp": "2026-02-01 09:30", "celsius": 20.125}
    if kind == "npz":
        np.savez("a.npz", data=WAVE, **fields)
    elif kind == "mat":
        scipy.io.savemat("a.mat", {"data": WAVE, "about": fields})
    elif kind == "h5":
        with h5py.File("a.h5", "w") as file:
            file["data"] = WAVE
            file["data"].attrs.update(fields)
    else:
        fields["stamp"] = np.datetime64("2026-02-01T09:30", "us")
        with nptdms.TdmsWriter("a.tdms") as writer:
            writer.write_segment([nptdms.ChannelObject("group", "data", WAVE, fields)])
    write(
        "rig.csv",
        "file;channel;actuator;sensor;sampling_rate;time;temperature",
        f"{{record}}.{kind};data;1;2;1e6;{{header:stamp}};{{header:celsius}}",
    )
    data, _ = imported()
    assert (data.times[0], data.temperatures[0]) == (np.datetime64("2026-02-01T09:30"), 20.125)
