"""Manifests as people type them: each is read as they mean it, or refused with the cause."""

import datetime as dt
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import lwot
from lwot.data import import_data

TITLES = ["file", "channel", "record", "actuator", "sensor"]


@pytest.fixture(autouse=True)
def signals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", fs=1e6, data=np.random.default_rng(0).normal(size=(40, 400)))


def row(number, *cells, record=None):
    return ["a.npz", number, record or f"r{number}", 1, 2, *cells]


def imported(manifest, **options):
    """The data set, and the notes as one text."""
    notes = import_data(manifest, "d.h5", **options)
    return lwot.load("d.h5"), "\n".join(notes)


def as_csv(*rows, separator=";"):
    Path("m.csv").write_text("\n".join(separator.join(map(str, cells)) for cells in rows), "utf-8")
    return "m.csv"


def as_xlsx(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for cells in rows:
            sheet.append(cells)
    book.save("m.xlsx")
    return "m.xlsx"


def with_columns(titles, *rows):
    """A record for each of `rows`. Titles and cells are parted by semicolons."""
    return as_csv([*TITLES, titles], *(row(number, cells) for number, cells in enumerate(rows, 1)))


@pytest.mark.parametrize(
    ("titles", "cells", "first"),
    [
        ("time", ["09:30 01/02/2024", "09:30 13/04/2024"], "2024-02-01T09:30"),
        ("time", ["9:30 PM 01/02/2024", "9:30 AM 04/13/2024"], "2024-01-02T21:30"),
        ("time", ["Thu 01/02/2024", "Sat 13/04/2024"], "2024-02-01"),
        ("time", ["09:30 01.02.2024"], "2024-02-01T09:30"),
        ("time", ["01.02.2024 09.30"], "2024-02-01T09:30"),
        ("time", ["01.02.2024", "04.13.2024"], "2024-01-02"),
        ("time", ["2024-02-01", "13/04/2024"], "2024-02-01"),
        ("time", ["1/2/24 0:05", "3/14/24 9:30"], "2024-01-02T00:05"),
        ("time", ["Thu Feb  1 09:30:00 UTC 2024"], "2024-02-01T09:30"),
        ("time", ["2024-02-01T09"], "2024-02-01T09:00"),
        ("time", ["2024-02-01 UTC"], "2024-02-01"),
        ("time", ["13 02 2024"], "2024-02-13"),
        ("Measurement date;Start time", ["13/02/2024;09:30"], "2024-02-13T09:30"),
        ("test date", ["20240201"], "2024-02-01"),
        ("date", ["01-Feb-24"], "2024-02-01"),
        ("date [yy-mmm-dd]", ["24-Feb-01"], "2024-02-01"),
        ("Date of inspection", ["2024-02-01"], "2024-02-01"),
        ("recorded at", ["2024-02-01 09:30"], "2024-02-01T09:30"),
        ("time", ["01-Feb-24"], "2024-02-01"),
        ("time", ["Thu Feb  1 09:30:00 2024"], "2024-02-01T09:30"),
        ("time", ["February 1st, 2024 at 12am"], "2024-02-01T00:00"),
        ("time", ["1 Sept 2024, 9h30"], "2024-09-01T09:30"),
        ("time", ["20240201T093015Z"], "2024-02-01T09:30:15"),
        ("time", ["20240201093015"], "2024-02-01T09:30:15"),
        ("time", ["2024_02_01_09_30_15"], "2024-02-01T09:30:15"),
        ("time", ["2024-02-01 09:30:15,25"], "2024-02-01T09:30:15.250"),
        ("date [yy-mm-dd]", ["24-02-01"], "2024-02-01"),
        ("Date (MM/DD/YYYY)", ["01/02/2024"], "2024-01-02"),
        ("time", ["2024-02-01 09:30 UTC+2"], "2024-02-01T07:30"),
        ("time", ["2024-02-01 09:30 GMT-5"], "2024-02-01T14:30"),
        ("time", ["2024-02-01T09:30:00-05:30"], "2024-02-01T15:00"),
        ("time", ["Thu, 01 Feb 2024 09:30:00 +0100"], "2024-02-01T08:30"),
        ("time", ["2024-07-01 09:30 Europe/Paris"], "2024-07-01T07:30"),
        ("time [America/New_York]", ["2024-02-01 09:30"], "2024-02-01T14:30"),
        ("Date Time, GMT+02:00", ["2024-02-01 09:30"], "2024-02-01T07:30"),
        ("timestamp [unix]", ["1706779800"], "2024-02-01T09:30"),
        ("date;time", ["2024-02-01;09:30"], "2024-02-01T09:30"),
        ("Time;Date", ["9:30 pm;01/02/2024", ";13/02/2024"], "2024-02-01T21:30"),
        ("date;time [hh:mm]", ["2024-02-01 00:00:00;0930"], "2024-02-01T09:30"),
        ("date;time;time zone", ["2024-02-01;09-30-15;+01:00"], "2024-02-01T08:30:15"),
        ("year;month;day;hour;minute", ["2024;2;1;9;5"], "2024-02-01T09:05"),
    ],
)
def test_times(titles, cells, first):
    data, _ = imported(with_columns(titles, *cells))
    assert data.times[0] == np.datetime64(first)
    assert data.labels is None


def test_random_dates_are_read_right_or_called_ambiguous():
    draw = random.Random(0)
    days = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%y-%m-%d", "%d/%m/%y", "%m-%d-%y", "%y.%m.%d"]
    days += ["%d %b %Y", "%B %d, %Y", "%Y%m%d", "%d%m%Y", "%y%m%d", "%a %d-%b-%y"]
    read = 0
    for _ in range(150):
        parts = [draw.choice(days), draw.choice(["%H:%M", "%I:%M %p", "%H:%M:%S"])]
        form = " ".join(draw.sample(parts, 2))
        moments = [
            dt.datetime(2020, 1, 1) + dt.timedelta(minutes=draw.randrange(5 * 10**6)) for _ in range(3)
        ]
        try:
            data, _ = imported(with_columns("time", *(moment.strftime(form) for moment in moments)))
        except lwot.InputError as error:
            assert "could be" in str(error), form
        else:
            assert data.times.tolist() == moments, form
            read += 1
    assert read > 90


@pytest.mark.parametrize(
    ("titles", "cells", "message"),
    [
        ("time", ["24-02-01"], "could be 24 February 2001 or 1 February 2024"),
        ("time", ["24.02.01"], "could be"),
        ("time", ["09:30 01/02/2024"], "could be 2 January 2024 or 1 February 2024"),
        ("time", ["01/02/2024", "13/04/2024", "04/13/2024"], "could be"),
        ("time [dd/mm/yyyy]", ["04/13/2024"], "not in the order"),
        ("time", ["2024-02-30"], "no such day"),
        ("time", ["2024-02-01 25:00"], "no such time"),
        *(("time", [cell], "expected a date") for cell in ("5", "March", "14:30", "March 2024")),
        *(("time", [cell], "give its day") for cell in ("093015", "09-30-15")),
        ("date;time", ["2024-02-01;093000", ";093015"], "give its day"),
        ("time", ["45323.4"], "spreadsheet's count of days"),
        ("time", ["2024-02-01 09:30 CET"], "expected a time zone .* got 'CET'"),
        ("time [EST]", ["2024-02-01 09:30"], "expected a time zone"),
        ("time [Europe/Paris]", ["2024-10-27 02:30"], "clocks of Europe/Paris changed"),
        ("time", ["2024-02-01 09:30Z", "2024-02-02 09:30"], "its time has no zone"),
        ("date;time", ["2024-02-01;2024-02-02 09:30"], "disagree"),
        ("date;time", ["2024-02-01;0.25"], "expected a date"),
        ("temperature", ["293"], "give its unit"),
        ("temperature", ["20 5"], "expected a number"),
        ("temperature", ["68 °F", "70"], "'68 °F', and '70' with no unit"),
        ("T", ["20"], "give its unit"),
        ("T1 [°C];T2 [°C]", ["20;21"], "two columns for temperature"),
        ("load frequency [Hz]", ["5"], "at least 1 kHz"),
        ("severity", ["50%", "30"], "write them all alike"),
        ("healthy;x [mm];y [mm]", ["true;120;40"], "marked healthy, and has labels of damage: x, y"),
        ("healthy;crack [mm]", ["yes;3"], "labels of damage: crack"),
        ("note", ['"5 inch', "fine"], "row 2 opens a quote"),
        ("temperature;", ["20;5"], "more cells than there are titles"),
    ],
)
def test_what_is_doubtful_is_refused(titles, cells, message):
    with pytest.raises(lwot.InputError, match=message):
        imported(with_columns(titles, *cells))


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        *((title, "68") for title in ("temp_F", "tempF", "Temp (degF)", "T_F", "oven [°F]", "ambient_degF")),
        *(
            (title, "68")
            for title in ("Temp, °F (LGR S/N: 12)", "temperature in Fahrenheit", "Temperature F")
        ),
        *((title, "293.15") for title in ("temperature [kelvin]", "T [K]", "temperature_K", "T/K")),
        *((title, "20") for title in ("panel temperature", "Temperatur", "PlateTemp", "T (℃)", "temp_c")),
        ("temperature [degrees Celsius]", "20"),
        ("temperature [centigrade]", "20"),
        ("temperature", "68 degrees Fahrenheit"),
        ("ambient", "68 °F"),
        ("temp_F_mean", "68"),
        ("TEMPF", "68"),
        ("T", "68F"),
        ("T_amb", "20"),
        ("temperature;outside [°C]", "20;3"),
    ],
)
def test_a_column_that_is_plainly_temperature(title, cell):
    data, _ = imported(with_columns(title, cell))
    assert data.temperatures.tolist() == [pytest.approx(20)]
    assert data.labels is None


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("burst_kHz;fs", "100;1e6"),
        ("f [kHz];rate [MS/s];low-pass [kHz]", "100;1;400"),
        ("Centre frequency;Sampling frequency (megahertz)", "100 kilohertz;1"),
        ("excitation;daq", "100kHz;1 MHz"),
    ],
)
def test_columns_that_are_plainly_frequencies(titles, cells):
    data, notes = imported(with_columns(titles, cells))
    assert (data.frequency, data.sampling_rate, data.labels) == (1e5, 1e6, None)
    assert "is read as frequency" in notes


def test_labels_with_spelt_out_units_and_the_summary_lists_them(run):
    titles = "healthy;x [millimetres];y (inches);severity;load [%];operator;humidity;"
    with_columns(titles, "false;120;2;50%;30 %;Ann;45", "true;0;0;0;0;Bo;50")
    said = run("import m.csv -o d.h5")
    np.testing.assert_allclose(lwot.load("d.h5").labels, [[0.12, 0.0508, 0.5, 30], [np.nan] * 4])
    assert "labels of damage: x, y, severity, load" in said
    assert "'operator' holds text, so it is skipped" in said
    assert "'humidity' does not describe damage, so it is skipped" in said


@pytest.mark.parametrize(
    ("title", "cells", "message"),
    [
        ("time", ("2024-01-01", "2024-06-01"), "dated 2024-06-01 here, and 2024-01-01 in row 2"),
        ("time", ("2024-01-01", "2024-01-02 09:00"), "two names"),
        ("time", ("2024-01-01 08:00", "2024-01-01 18:00"), "two names"),
        ("temperature", (5, 35), "at 35 °C here, and at 5 °C in row 2"),
    ],
)
def test_one_name_on_two_visits_is_refused(title, cells, message):
    with pytest.raises(lwot.InputError, match=message):
        imported(as_csv([*TITLES, title], row(1, cells[0], record="r"), row(2, cells[1], record="r")))


def test_the_paths_of_a_visit_may_take_a_working_day():
    def with_second_path_at(time):
        second = ["a.npz", 2, "r", 1, 3, time]
        return as_csv([*TITLES, "time"], row(1, "2024-01-01 08:00", record="r"), second)

    assert imported(with_second_path_at("2024-01-01 19:00"))[0].times[0] == np.datetime64("2024-01-01T08:00")
    with pytest.raises(lwot.InputError, match="two names"):
        imported(with_second_path_at("2024-01-02 07:00"))


def test_a_visit_may_pass_midnight():
    rows = row(1, "2024-01-01 23:50", 20, record="r"), row(2, "2024-01-02 00:10", 21, record="r")
    data, _ = imported(as_csv([*TITLES, "time", "temperature"], *rows))
    assert (data.times[0], data.temperatures[0]) == (np.datetime64("2024-01-01T23:50"), 20.5)


def test_a_decimal_comma_that_slips_into_an_empty_column_is_refused():
    with pytest.raises(lwot.InputError, match="row 2: it has more cells"):
        imported(as_csv([*TITLES, "temperature", "severity"], row(1, "20,5", ""), separator=","))


def test_rows_that_are_not_measurements():
    titles = ["", *TITLES, "temperature", "x", "y"]
    units = ["", "", "", "", "-", "-", "°F", "cm", "cm"]
    rows = [0, *row(1, 68, 1, 2)], ["# moved to the hangar"], titles, [1, *row(2, 50, 3, 4)]
    data, notes = imported(as_csv(titles, units, *rows, ["Total", "", "", "", 2, 4, 118, 4, 6]))
    assert data.temperatures.tolist() == [20, 10]
    np.testing.assert_allclose(data.labels, [[0.01, 0.02], [0.03, 0.04]])
    assert "column 1 has no title" in notes


def test_every_sheet_is_read_or_named():
    as_xlsx(
        Notes=[["Panel 7"]],
        Jan=[
            [*TITLES, "x [mm]", "y [mm]", "date", "time"],
            row(1, 10, 20, dt.date(2024, 1, 5), dt.time(9, 30)),
        ],
        Feb=[["February"], [*TITLES, "Y [cm]", "X [cm]", "temp"], row(2, 4, 3, 12)],
        Old=[TITLES, row(3)],
    )
    book = openpyxl.load_workbook("m.xlsx")
    book["Old"].sheet_state = "hidden"
    book.save("m.xlsx")
    data, notes = imported("m.xlsx")
    assert data.names.tolist() == ["r1", "r2"]
    np.testing.assert_allclose(data.labels, [[0.01, 0.02], [0.03, 0.04]])
    assert (data.times[0], data.temperatures[1]) == (np.datetime64("2024-01-05T09:30"), 12)
    assert "'Notes' of m.xlsx has no row of titles" in notes
    assert "'Old' of m.xlsx is hidden" in notes


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        (
            {"Jan": [TITLES, row(1, record="r")], "Feb": [TITLES, row(2, record="r")]},
            "'Jan', row 2 has the same",
        ),
        ({"Jan": [TITLES, row(1)], "Feb": [TITLES[:4], row(2)[:4]]}, "sheet 'Feb', it has no column sensor"),
        ({"Jan": [[*TITLES, "temperature"], row(1, "=10+10")]}, "formula has no saved result"),
        ({"Jan": [[*TITLES, "date"], row(1, dt.date(2024, 1, 2)), row(2, "13/02/2024")]}, "may have swapped"),
    ],
)
def test_workbook_faults(sheets, message):
    with pytest.raises(lwot.InputError, match=message):
        imported(as_xlsx(**sheets))


def test_a_formula_gives_its_saved_result():
    as_xlsx(Jan=[[*TITLES, "temperature"], row(1, 5), [], row(2, "=10+10"), row(3, 7)])
    with zipfile.ZipFile("m.xlsx") as unsaved, zipfile.ZipFile("saved.xlsx", "w") as saved:
        for name in unsaved.namelist():
            saved.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>20</v>", unsaved.read(name)))
    assert imported("saved.xlsx")[0].temperatures.tolist() == [5, 20, 7]


def test_cells_formatted_as_percentages():
    book = openpyxl.load_workbook(as_xlsx(Jan=[[*TITLES, "severity", "load [%]"], row(1, 0.5, 0.3)]))
    book["Jan"]["F2"].number_format = book["Jan"]["G2"].number_format = "0.0%"
    book.save("m.xlsx")
    np.testing.assert_allclose(imported("m.xlsx")[0].labels, [[0.5, 30]])


@pytest.mark.parametrize("shown", ['0.0 "°F"', r"0\ \°\F", 'General" °F";-General" °F"'])
def test_a_unit_that_a_cells_format_shows(shown):
    book = openpyxl.load_workbook(as_xlsx(Jan=[[*TITLES, "temperature", "crack"], row(1, 68, 3)]))
    book["Jan"]["F2"].number_format = shown
    book["Jan"]["G2"].number_format = '0.0 "mm"'
    book.save("m.xlsx")
    data, _ = imported("m.xlsx")
    assert (data.temperatures.tolist(), data.labels.tolist()) == ([20], [[0.003]])


def test_a_merged_cell_speaks_for_all_its_rows():
    titles = [*TITLES, "temperature", "severity"]
    units = ["", "", "", "", "", "°F"]
    book = openpyxl.load_workbook(as_xlsx(Jan=[titles, units, row(1, 68, 0.5), row(2), row(3, 50), row(4)]))
    for span in ("A1:A2", "A3:A6", "F3:F4", "F5:F6", "G3:G5"):
        book["Jan"].merge_cells(span)
    book.save("m.xlsx")
    data, _ = imported("m.xlsx")
    assert data.temperatures.tolist() == [20, 20, 10, 10]
    np.testing.assert_array_equal(data.labels[:, 0], [0.5, 0.5, 0.5, np.nan])


def test_a_name_in_a_cyrillic_code_page():
    Path("m.csv").write_text(",".join(TITLES) + "\na.npz,1,Панель,1,2\n", "cp1251")
    assert imported("m.csv")[0].names.tolist() == ["Панель"]


def test_a_short_file_is_named_wherever_it_comes_and_never_cuts_many(run):
    for name, samples in zip("bcdes", (400, 400, 400, 400, 150), strict=True):
        np.savez(name, fs=1e6, data=np.random.default_rng(0).normal(size=samples))
    for names in ("sb", "bs"):
        _, notes = imported(as_csv(TITLES, *([f"{name}.npz", 1, name, 1, 2] for name in names)))
        assert "cut to the 150 samples of s.npz" in notes
    as_csv(TITLES, *([f"{name}.npz", 1, name, 1, 2] for name in "bcsde"))
    assert "s.npz may be cut short" in run("import m.csv -o d.h5", fails=True)
    assert "400 samples at" in run("import m.csv -o d.h5 --skip s")
    assert "150 samples at" in run("import m.csv -o d.h5 --samples 150")
    assert "(s.npz): it has 150 samples" in run("import m.csv -o d.h5 --samples 200", fails=True)


def test_two_cut_files_are_refused_but_a_visit_that_was_set_shorter_is_not():
    def with_lengths(*visits):
        rows = []
        for visit, lengths in enumerate(visits):
            for sensor, samples in enumerate(lengths, 2):
                np.savez(f"{visit}-{sensor}", fs=1e6, data=np.random.default_rng(0).normal(size=samples))
                rows.append([f"{visit}-{sensor}.npz", 1, visit, 1, sensor])
        return as_csv(TITLES, *rows)

    with pytest.raises(lwot.InputError, match="(?s)1-2.npz may be cut short.*1-3.npz may be cut short"):
        imported(with_lengths((400, 400), (150, 155), (400, 400)))
    assert "cut to the 150 samples" in imported(with_lengths((400, 400), (150, 150), (400, 400)))[1]


def test_the_summary_says_once_what_a_reader_assumed(run):
    values = "\n".join(f"{np.sin(step):.3f},{np.cos(step):.3f}" for step in range(50))
    for name in "bcd":
        Path(f"{name}.csv").write_text(f"Sample rate,1 MHz\nLead,20\nCH1,CH2\n{values}\n")
    as_csv(TITLES, *([f"{name}.csv", channel, name, 3, channel] for name in "bcd" for channel in (1, 2)))
    said = run("import m.csv -o d.h5")
    assert said.count("taken as time zero") == 1
    assert "b.csv and 2 more file(s): " in said


def test_times_in_an_unstated_unit_need_the_manifests_rate():
    Path("ms.csv").write_text(
        "Time,CH1\n" + "".join(f"{n / 1e3:.3f},{np.sin(n):.3f}\n" for n in range(-5, 45))
    )
    with pytest.raises(lwot.InputError, match="sampling_rate"):
        imported(as_csv(TITLES, ["ms.csv", 1, "r", 1, 2]))
    data, _ = imported(as_csv([*TITLES, "sampling_rate"], ["ms.csv", 1, "r", 1, 2, "1 MHz"]))
    assert data.sampling_rate == 1e6
    np.testing.assert_allclose(data.signals[0, 0], np.sin(np.arange(45)), atol=1e-3)
