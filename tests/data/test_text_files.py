"""Makers' headers, and numbers as people save them, in text and in xlsx."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import lwot
from tests.data.signal_files import TIMES, VALUES, assert_holds, channels_of, read, rows, write_workbook

COUNTS = (300 * VALUES).astype(int)
TIMED = rows(TIMES, *VALUES)
UNTIMED = rows(*VALUES)

MAKERS = {
    "Siglent": "Record Length,Analog:60\nSample Interval,CH1:0.0000005 CH2:0.0000005\n"
    "Vertical Units,CH1:V CH2:V\nHorizontal Units,us,,,\nSource,CH1,CH2\nSecond,Volt,Volt\n" + TIMED,
    "Infiniium": "Start:,0\nPoints:,60\nXDispOrg:,-1E-05\nXInc:,5.0E-07\nXOrg:,-5.0E-06\nXUnits:,second\n"
    "YInc:,1.2E-04\nSource:,CH1,CH2\nData:,\n" + UNTIMED,
    "Digilent": "#Sample rate: 2e+06Hz\n#Samples: 60\n#Trigger: Source: Channel 1 Level: 1 V\n\n"
    "Time (s),CH1 (V),CH2 (V)\n" + TIMED,
    "GW Instek": "Memory Length,60,Memory Length,60,\nSource,CH1,Source,CH2,\n"
    "Sampling Period,5.000E-07,Sampling Period,5.000E-07,\nWaveform Data,,Waveform Data,,\n"
    + rows(TIMES, VALUES[0], TIMES, VALUES[1]),
    "Tektronix, side by side": "Record Length,60,,Record Length,60\nVertical Units,V,,Vertical Units,mV\n\n"
    "TIME,CH1,,TIME,CH2\n" + rows(TIMES, VALUES[0], [""] * 60, TIMES, 1e3 * VALUES[1], form="{}"),
    "Rigol DHO, with times": "Time(s),CH1(V),CH2(V),t0 = -5e-06s, tInc = 5e-07s,\n"
    + TIMED.replace("\n", ",,\n"),
    "Rohde & Schwarz": "in s,CH1 in V,CH2 in V\n" + TIMED,
    "Yokogawa, in other units": '"TraceName","CH1","CH2"\n"VUnit","V","mV"\n"HUnit","us","us"\n'
    '"HResolution",0.5,0.5\n"HOffset",-5.0,-5.0\n' + rows([""] * 60, VALUES[0], 1e3 * VALUES[1], form="{}"),
    "titles with spaces": "% Time (us)    CH1 (mV)    CH2 (mV)\n"
    + rows(1e6 * TIMES, *1e3 * VALUES, separator="  "),
    "a note of the source": "# Source: rig 2\nTraceName,CH1,CH2\nHUnit,s,s\n" + TIMED,
    "names and units as fields": "Channel,CH1,CH2\nUnit,mV,mV\n" + rows(TIMES, *1e3 * VALUES),
    "wide brackets": "Time（ms）,CH1（mV）,CH2（mV）\n" + rows(1e3 * TIMES, *1e3 * VALUES),
    "a row with no units": "Time (us),CH1,CH2\n-,-,-\n" + rows(1e6 * TIMES, *VALUES),
    "text between numbers": "t,state,CH1,CH2\n" + rows(TIMES, ["ok"] * 60, *VALUES, form="{}"),
    "times whose unit the rate shows": "Fs = 2 MHz\nTime,CH1,CH2\n" + rows(1e6 * TIMES, *VALUES),
    "samples from the trigger": "dt,5e-7\nsample,CH1,CH2\n" + rows(range(-10, 50), *VALUES),
    "a start of 0 and a count": "fs,2e6\nStart,0\nPretrigger samples,10\nCH1,CH2\n" + UNTIMED,
    "a start that the samples repeat": "dt,5e-7\nt0,-5e-6\nsample,CH1,CH2\n" + rows(range(-10, 50), *VALUES),
    "LeCroy WaveJet": "Trigger Address,10\nDelta(second),0.0000005\nCH1 V,CH2 V\n" + UNTIMED,
    "times before the record": "x-axis,CH1,CH2\nsecond,Volt,Volt\n-6E-06,,\n-5.5E-06,,\n" + TIMED,
    "a count before the trigger": "Sample rate,2,MS/s\nPretrigger samples,10\nCH1,CH2\n" + UNTIMED,
}


@pytest.mark.parametrize("maker", MAKERS)
def test_headers(tmp_path, maker):
    channels = read(tmp_path / "a.csv", MAKERS[maker])
    assert list(channels) == ["CH1", "CH2"]
    assert_holds(channels)
    assert not channels_of(tmp_path / "a.csv")[0].assumptions


def test_a_header_beside_each_channel(tmp_path):
    def beside(name, unit):
        fields = ["Record Length,60,Points", "Sample Interval,5e-7,s", f"Source,{name},", f"Yunit,{unit},"]
        return fields + [",,"] * 56

    columns = beside("CH1", "V"), TIMES, VALUES[0], [""] * 60, beside("CH2", "mV"), TIMES, 1e3 * VALUES[1]
    channels = read(tmp_path / "a.csv", rows(*columns, form="{}"))
    assert list(channels) == ["CH1", "CH2"]
    assert_holds(channels)


def test_aligned_titles_with_commas_and_a_unit_within(tmp_path):
    names = [f"Electric potential (mV), Point: {point}" for point in (1, 2)]
    header = f"% Model: a.mph\n% Time (us)      {names[0]}    {names[1]}\n"
    channels = read(tmp_path / "a.txt", header + rows(1e6 * TIMES, *1e3 * VALUES, separator="   "))
    assert list(channels) == names
    assert_holds(channels)


def test_a_slow_interval_does_not_beat_the_rate(tmp_path):
    header = "Sampling time: 30 us\nInterval: 60 s\nSample rate: 2 MHz\nA,B\n"
    assert_holds(read(tmp_path / "a.csv", header + UNTIMED), (2e6, 0))


def stamps(form, decimals, rate=2e6, count=60):
    """They pass midnight."""
    texts = []
    for sample in range(count):
        seconds, nanoseconds = divmod(999_990_000 + round(1e9 * sample / rate), 10**9)
        moment = datetime(2024, 2, 1, 23, 59, 59) + timedelta(seconds=seconds)
        texts.append(moment.strftime(form.format(f"{nanoseconds:09}"[:decimals])))
    return texts


STAMPED = {
    "ISO": "time,A,B\n" + rows(stamps("%Y-%m-%dT%H:%M:%S.{}+01:00", 9), *VALUES, form="{}"),
    "no titles": rows(stamps("%H:%M:%S.{}", 7), *VALUES, form="{}"),
    "two columns": "date time A B\n"
    + rows(stamps("%Y-%m-%d %H:%M:%S.{}", 7), *VALUES, form="{}", separator=" "),
    "after a count": "n,when,A,B\n"
    + rows(range(60), stamps("%m/%d/%Y %I:%M:%S.{} %p", 7), *VALUES, form="{}"),
    "decimal commas": "Zeit;A;B\n"
    + rows(stamps("%d/%m/%Y %H:%M:%S.{}", 7), *VALUES, form="{}", separator=";").replace(".", ","),
    "LabVIEW": "waveform\t[0]\t[1]\nt0\t01/02/2024  23:59:59.999990\t01/02/2024  23:59:59.999990\n"
    "delta t\t5.000000E-7\t5.000000E-7\n\ntime\tY[0]\tY[1]\n"
    + rows(stamps("%d/%m/%Y  %H:%M:%S.{}", 6), *VALUES, form="{}", separator="\t"),
    "seconds since 1970": "timestamp,A,B\n" + rows(1.7e9 + TIMES, *VALUES, form="{:.7f}"),
    "a start since 1970": "Start time,1700000000\nfs,2e6\nA,B\n" + UNTIMED,
}


@pytest.mark.parametrize("form", STAMPED)
def test_times_of_a_wall_clock(tmp_path, form):
    assert_holds(read(tmp_path / "a.csv", STAMPED[form]), (2e6, 0))
    assert "first sample is taken as time zero" in channels_of(tmp_path / "a.csv")[0].assumptions[0]


@pytest.mark.parametrize("rate", [1.2e6, 2.048e6, 2.5e6, 3e6])
def test_a_far_origin_or_coarse_stamps_do_not_round_the_rate(tmp_path, rate):
    values = np.resize(VALUES[0], 8000)
    unix = [f"{1.7e9 + sample / rate:.6f}" for sample in range(8000)]
    for times in (unix, stamps("%H:%M:%S.{}", 6, rate, 8000)):
        (channel,) = channels_of(tmp_path / "a.csv", "time,A\n" + rows(times, values, form="{}"))
        assert channel.clock == (rate, 0)


@pytest.mark.parametrize("rate", [9.6e6, 12e6, 12.5e6, 15e6, 48e6])
def test_times_that_change_only_a_few_times(tmp_path, rate):
    times = [f"{sample / rate:.4f}" for sample in range(round(2.6e-4 * rate))]
    text = "time,A\n" + rows(times, np.resize(VALUES[0], len(times)), form="{}")
    assert channels_of(tmp_path / "a.csv", text)[0].clock == (rate, pytest.approx(0, abs=1.01 / rate))


def test_times_that_change_once_give_no_rate(tmp_path):
    text = "time,A\n" + rows([f"{sample / 6e5:.4f}" for sample in range(60)], VALUES[0], form="{}")
    with pytest.raises(lwot.InputError, match="too few digits"):
        channels_of(tmp_path / "a.csv", text)[0].sure_rate()
    assert channels_of(tmp_path / "a.csv", "fs,6e5\n" + text)[0].sure_rate() == 6e5


def test_stamps_that_give_no_rate_leave_it_to_the_manifest(tmp_path):
    exact = stamps("%H:%M:%S.{}", 7, count=70)
    for times, reason in (
        (stamps("%H:%M:%S.{}", 5), "too few decimals"),
        (exact[:30] + exact[40:], "uneven"),
    ):
        first, _ = channels_of(tmp_path / "a.csv", "time,A,B\n" + rows(times, *VALUES, form="{}"))
        np.testing.assert_allclose(first.values(), VALUES[0], rtol=1e-6)
        with pytest.raises(lwot.InputError, match=f"{reason}.*sampling_rate"):
            first.sure_rate()


def test_stamps_in_a_sheet(tmp_path):
    table = [[datetime(2024, 2, 1, 9, 30), *row] for row in VALUES.T]
    write_workbook(tmp_path / "a.xlsx", {"Data": [["dt", 5e-7], ["Time", "A", "B"], *table]})
    assert_holds(read(tmp_path / "a.xlsx"), (2e6, 0))


def test_a_column_with_no_title_costs_the_others_nothing(tmp_path):
    channels = read(
        tmp_path / "a.csv", "Time (us),CH1 (mV),\n" + rows(1e6 * TIMES, 1e3 * VALUES[0], VALUES[1])
    )
    assert list(channels) == ["CH1", "2"]
    assert_holds(channels)


def test_each_channel_has_its_own_offset(tmp_path):
    header = (
        '"TraceName","CH1","CH2"\n"SampleRate",2e6,2e6\n"HOffset",-5e-6,-4e-6\n"Time","09:30:00","09:30:00"\n'
    )
    for body in (TIMED, "".join(f",{row}\n" for row in UNTIMED.split())):
        assert [channel.clock for channel in channels_of(tmp_path / "a.csv", header + body)] == [
            (2e6, -5e-6),
            (2e6, -4e-6),
        ]


@pytest.mark.parametrize("separator", ",;\t ")
def test_lecroy_sequences_and_their_length(tmp_path, separator):
    header = "LECROYXX,0,Waveform\nSegments,2,SegmentSize,60\nSegment,TrigTime,TimeSinceSegment1\nTime,Ampl\n"
    lines = (
        (header + rows(TIMES, VALUES[0]) + rows(TIMES, VALUES[1])).replace(",", separator).splitlines(True)
    )
    channels = read(tmp_path / "a.txt", "".join(lines))
    assert list(channels) == ["1/Ampl", "2/Ampl"]
    assert_holds(channels)
    with pytest.raises(lwot.InputError, match="cut short: it declares 120 samples, and holds 110"):
        read(tmp_path / "a.txt", "".join(lines[:-10]))


def test_unknown_fields_are_named_only_where_time_zero_is_unknown(tmp_path):
    def assumptions(text):
        return channels_of(tmp_path / "a.csv", text)[0].assumptions

    (sentence,) = assumptions("Sample rate,2e6\nDelay,-5e-6\nA,B\n" + UNTIMED)
    assert "(Delay)" in sentence
    assert "first sample is taken as time zero" in sentence
    assert not assumptions("Sample rate,2e6\nA,B,Remarks\n" + UNTIMED)
    assert not assumptions("Delay,-5e-6\nt,A,B\n" + TIMED)
    assert "times are believed" in assumptions("Sample rate,1e9\nt,A,B\n" + TIMED)[0]


def test_a_stated_rate_beats_a_column_that_merely_rises(tmp_path):
    ramp = np.linspace(0, 0.59, 60)
    assert_holds(read(tmp_path / "a.csv", "fs,2e6\n" + rows(ramp, VALUES[0])), (2e6, 0), [ramp, VALUES[0]])
    warming = 20 + ramp**2
    assert_holds(read(tmp_path / "a.csv", "time,T\n" + rows(TIMES, warming)), values=[warming])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("CH1,CH2\n" + rows(*abs(COUNTS)), abs(COUNTS)),
        ("Panel 7, run 3\n" + rows(*COUNTS, COUNTS[0]), [*COUNTS, COUNTS[0]]),
        (rows(COUNTS[0]).replace("\n", ",\n"), COUNTS[:1]),
        ("0,1\n" + UNTIMED, VALUES),
        (rows(*VALUES.T), VALUES),
        ("a,b,unused\n" + UNTIMED.replace("\n", ",NaN\n"), VALUES),
        (rows(*np.c_[TIMES, VALUES[0]]), VALUES[:1]),
        ("a;b\n0,5;1,25\n" + "0;0\n" * 59, np.c_[[0.5, 1.25], np.zeros((2, 59))]),
        ("a\tb\n" + rows(*VALUES, separator="\t", form="{:.3f}").replace(".", ","), VALUES.round(3)),
    ],
    ids=range(9),
)
def test_numbers_that_only_seem_ambiguous(tmp_path, text, values):
    channels = read(tmp_path / "a.csv", text)
    np.testing.assert_allclose([channel[0] for channel in channels.values()], values, atol=1.1e-3)


def grouped(separator, thousands, decimals=0):
    text = "CH1;CH2\n" + rows(*10 * COUNTS, separator=";", form=f"{{:,.{decimals}f}}")
    return text.translate({ord(";"): separator, ord(","): thousands})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (grouped("\t", ","), "thousands"),
        (grouped(";", ","), "thousands"),
        (grouped(";", "."), "thousands"),
        (grouped(";", " "), "thousands"),
        (grouped(";", "\xa0"), "thousands"),
        (grouped(";", "'"), "thousands"),
        (grouped(";", ",", decimals=1), "thousands"),
        ("t,a\n" + rows(TIMES, [f'"{1000 + count**2:,}"' for count in COUNTS[0]], form="{}"), "thousands"),
        ("CH1,CH2\n" + UNTIMED.replace(".", ","), "commas seem to mark decimals"),
        (rows(*abs(VALUES), form="{:.4f}").replace(".", ","), "commas seem to mark decimals"),
        ("t,a,b\n" + rows(TIMES, VALUES[0] * np.nan, VALUES[1]), "nan"),
        ("t,a,b\n" + rows(TIMES, VALUES[0], np.where(TIMES < 0, VALUES[1], np.nan)), "length: line 12 is"),
        ("a;b\n" + rows(*COUNTS[:, :9], separator=";") + rows(COUNTS[0]), "length: line 11 is"),
        ("t,a,b\n" + rows(TIMES, VALUES[0], np.where(TIMES < 0, np.nan, VALUES[1])), "line 11 is"),
        ("t,a,b\n" + TIMED.replace("\n", " V\n"), " V'"),
        ("CH1,CH2\nNaN,12\n" + rows(*COUNTS), "line 2 is"),
        ("CH1,CH2\nabout 7,12\n" + rows(*COUNTS), "line 2 is"),
        ("CH1\n#DIV/0!\n" + rows(VALUES[0]), "line 2 is"),
        ("Time (s)\n" + rows(TIMES), "no signal"),
        ("index,a\n" + rows(np.delete(range(61), 30), VALUES[0]), "31 follows 29"),
        ("t,a (?V),b\n" + TIMED, "garbled"),
        (STAMPED["LabVIEW"] + "Mean\t0.1\t0.2\nMax\t2.1\t2.2\n", "line 66 is 'Mean"),
        ("fs,2e6\n" + rows([""] * 60, *VALUES, form="{}") + "Total,0.1,0.2\n", "line 62 is 'Total"),
    ],
    ids=range(23),
)
def test_numbers_that_would_be_misread_are_refused(tmp_path, text, message):
    with pytest.raises(lwot.InputError, match=message):
        read(tmp_path / "a.csv", text)


def test_every_sheet_with_a_signal_is_read(tmp_path):
    sheets = {"Notes": [["Panel", 7], [3, 4]]}
    for title, values in zip(("Before", "After"), VALUES, strict=True):
        sheets[title] = [["A title"], [], [None, "Time (µs)", "CH1"]]
        sheets[title] += [[None, 1e6 * time, value] for time, value in zip(TIMES, values, strict=True)]
    write_workbook(tmp_path / "a.xlsx", sheets)
    channels = read(tmp_path / "a.xlsx")
    assert list(channels) == ["Before/CH1", "After/CH1"]
    assert_holds(channels)
    assert "'Notes'" in channels_of(tmp_path / "a.xlsx")[0].assumptions[0]

    sheets["After"][9][2] = "#DIV/0!"
    write_workbook(tmp_path / "a.xlsx", sheets)
    with pytest.raises(lwot.InputError, match="in sheet 'After', line 10 is"):
        read(tmp_path / "a.xlsx")


def test_numbers_stored_as_text_in_a_sheet(tmp_path):
    table = [row.split(";") for row in TIMED.replace(",", ";").replace(".", ",").split()]
    write_workbook(tmp_path / "a.xlsx", {"Data": [["Zeit", "a", "b"], *table]})
    assert_holds(read(tmp_path / "a.xlsx"))
