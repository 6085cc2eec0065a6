"""States and baselines, through the commands. tests/cases holds a small panel's simulated records."""

import csv
import json
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lwot
from lwot.shm.monitor import Monitor

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(autouse=True)
def model(run):
    shutil.copytree(CASES, ".", dirs_exist_ok=True)
    run("train healthy.npz -o m")


@pytest.fixture
def records(run):
    return lambda line: json.loads(run(f"predict {line} --json"))["records"]


@pytest.fixture
def states(records):
    return lambda line: [record["state"] for record in records(line)]


def baselines(path="m"):
    return lwot.load_model(path).detector.pool.baselines


@pytest.mark.parametrize(
    ("data", "expected", "headline", "note"),
    [
        ("healthy", ["healthy"] * 5, "No damage found", ""),
        ("big-damage", ["damaged"], "Damage found", "another structure, wiring or trigger"),
        ("healthy2-big1", ["healthy", "healthy", "damaged"], "Damage found", ""),
        ("warm", ["changed"], "Changed", "temperature"),
        ("healthy-90khz", ["unusable"], "Unusable", "burst"),
        ("five-dead-paths", ["unusable"], "Unusable", "1 to 2.*1 to 3.*2 to 1.*2 to 3.*3 to 1 is dead"),
    ],
)
def test_states_and_headlines(run, data, expected, headline, note):
    assert run(f"predict m {data}.npz -o out.csv").startswith(headline)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["state"] for row in rows] == expected
    assert [row["damaged"] for row in rows] == [
        {"healthy": "false", "damaged": "true"}.get(s, "") for s in expected
    ]
    assert re.search(note, rows[-1]["note"])
    assert f"<h1>{headline}" in Path("out.html").read_text()


def test_an_odd_first_baseline_is_named_and_left_out(run, states):
    assert "unlike the other healthy records: record 5" in run("train healthy-one-cracked.npz -o m1")
    assert states("m1 damaged3.npz") == ["damaged"] * 3
    assert re.search(r"in training +left out", run("baseline m1 --list"))


def test_repeats_of_an_odd_baseline_do_not_excuse_it(run, states):
    parts = [
        lwot.load(f"{name}.npz").signals for name in ("cracked-again", "cracked-no-temperature", "healthy")
    ]
    first = lwot.load("healthy.npz").changed(
        signals=np.concatenate(parts), healthy=[1] * 7, temperatures=None
    )
    lwot.data.save(first, "first.npz")
    assert "record 0, record 1." in run("train first.npz -o m1")
    lwot.data.save(first[2:], "sound.npz")
    run("train sound.npz -o m2")
    assert states("m1 cracked-again.npz") == states("m2 cracked-again.npz") != ["healthy"]


@pytest.mark.parametrize(
    ("manifest", "expected"), [("chain", ["healthy", "damaged", "damaged"]), ("marked", ["damaged"] * 2)]
)
def test_a_files_own_baselines_hide_nothing(run, states, manifest, expected):
    run(f"import {manifest}.csv -o d.h5")
    assert states("m d.h5") == expected


@pytest.mark.parametrize(
    "data", ["said-unhealthy.csv", "marked.csv", "cracked-no-temperature.npz", "warm.npz"]
)
def test_only_a_healthy_record_becomes_a_baseline_unasked(run, states, data):
    if data.endswith(".csv"):
        run(f"import {data} -o d.h5")
        data = "d.h5"
    before = Path("m").read_bytes()
    assert "baseline " not in run(f"predict m {data} -o out.csv --no-report")
    assert re.search("record .* is (changed|damaged)", run(f"baseline m {data}", fails=True))
    assert Path("m").read_bytes() == before
    assert states("m cracked-again.npz") == ["damaged"]


def test_a_refused_record_does_not_stop_the_others(run):
    assert "record healthy2-big1/2 is damaged" in run(
        "baseline m absent.npz healthy2-big1.npz undated-healthy.npz", fails=True
    )
    assert ("commissioning", "judged healthy") in [(each.name, each.origin) for each in baselines()]
    assert "healthy2-big1/2" not in [each.name for each in baselines()]


def test_accept_list_and_remove(run, states):
    assert "which was damaged" in run("baseline m march-damaged.npz --accept march")
    assert states("m march-damaged.npz") == ["healthy"]
    assert states("m damaged3.npz") == ["damaged"] * 3  # the threshold has not learnt it
    (added,) = re.findall(r"(\w{10}) +march +2026-03-01T00:00:00 +20 +accepted", run("baseline m --list"))
    run(f"baseline m --remove {added}")
    assert states("m march-damaged.npz") == ["damaged"]
    assert re.findall(rf"Z +(\w+) +{added}", run("baseline m --list")) == ["added", "removed"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("baseline m", "expected DATA"),
        ("baseline m --accept march", "needs the data set"),
        ("baseline m warm.npz --accept may", "no record is named 'may'"),
        ("baseline m warm.npz cold.npz --accept 0", "2 records are named '0'"),
        ("baseline m healthy-90khz.npz --accept 0", "is unusable"),
        ("baseline m source.h5 --accept 0", "has labels of damage"),
        ("baseline m --remove 12", "no baseline has the id '12'"),
        ("predict m warm.npz", "expected -o"),
    ],
)
def test_mistakes_change_nothing(run, line, message):
    before = Path("m").read_bytes()
    assert message in run(line, fails=True)
    assert Path("m").read_bytes() == before


def test_the_last_baseline_stays(run):
    assert "every baseline" in run(
        "baseline m " + " ".join(f"--remove {each.id}" for each in baselines()), fails=True
    )


def test_two_writers_lose_nothing(monkeypatch):
    """Without the lock, each would read the model before the other wrote it."""
    both_have_read, save = threading.Barrier(2), Monitor.save

    def late_save(monitor, path, **options):
        with suppress(threading.BrokenBarrierError):
            both_have_read.wait(1)
        save(monitor, path, **options)

    monkeypatch.setattr(Monitor, "save", late_save)
    writers = [
        threading.Thread(target=lwot.cli.monitoring.baseline, args=(Path("m"), [Path(f"{name}.npz")], ["0"]))
        for name in ("cold", "warm")
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert {"cold/0", "warm/0"} < {each.name for each in baselines()}


def test_a_fleet_keeps_what_was_added_and_removed(run):
    fleet, path = "fleet source.h5 healthy.npz --steps 2 -o out", "out/structures/healthy.safetensors"
    run(fleet)
    run(f"baseline {path} warm.npz --accept 0 --remove {baselines(path)[1].id}")
    expected = set(baselines(path))
    run(fleet)
    assert set(baselines(path)) == expected
    assert "warm/0" in {each.name for each in expected}


def test_a_rig_that_filters_its_noise(run, states):
    run("train filtered-one.npz -o m4")
    assert "damaged" not in states("m4 filtered-later.npz")


def test_a_frequency_that_was_only_inferred(run, states):
    run("train no-frequency.npz -o m5")
    assert states("m5 healthy.npz") == ["healthy"] * 5
    assert states("m5 healthy-90khz.npz") == ["unusable"]


def test_a_dated_record_is_later_than_an_undated_one(run):
    said = run("predict m undated-healthy.npz march-damaged.npz -o out.csv --no-report")
    assert said.startswith("Damage found.\nIn record march, of 2026-03-01")


@pytest.mark.parametrize(
    ("files", "headline"),
    [
        (["cracked-again", "warm"], "Changed: inspect the panel; damage was found earlier."),
        (["cracked-again", "undated-healthy"], "Healthy now; damage was found earlier."),
        (["warm", "undated-healthy"], "Healthy now; earlier records were changed."),
        (["five-dead-paths", "undated-healthy"], "Healthy now; earlier records were unusable."),
    ],
)
def test_the_current_state_leads(run, files, headline):
    for month, name in enumerate(files, 1):
        lwot.data.save(lwot.load(f"{name}.npz").changed(times=[f"2026-0{month}-01"]), f"{month}.npz")
    assert run("predict m 2.npz 1.npz -o out.csv --no-report").startswith(headline)


def test_a_bad_file_or_record_does_not_stop_the_others(run, capsys):
    fields = dict(np.load("damaged3.npz"))
    fields["signals"][1, :, 7] = np.nan
    np.savez("nan.npz", **fields)
    Path("cut.npz").write_bytes(Path("healthy.npz").read_bytes()[:900])
    lwot.data.save(lwot.load("healthy.npz").changed(frequency=5e4), "slow.npz")
    error = run("predict m cut.npz nan.npz slow.npz -o out.csv", fails=True)
    assert re.search("cut.npz: it is cut short.*\n.*slow: the model knows a burst of 80 kHz", error)
    assert re.findall(r"(\w+)\s*$", Path("out.csv").read_text(), re.M)[1:] == [
        "damaged",
        "unusable",
        "damaged",
    ]
    capsys.readouterr()
    run("predict m healthy.npz cut.npz -o out.csv --no-report", fails=True)
    assert capsys.readouterr().out.startswith("Unusable")


def test_a_detector_needs_no_torch():
    lines = [
        "train healthy.npz -o m",
        "baseline m undated-healthy.npz --list",
        "predict m damaged3.npz -o out.csv",
    ]
    program = (
        f"import sys, lwot.cli\nfor line in {lines}: lwot.cli.app(line.split(), standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    assert (
        "Damage found"
        in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    )


def save_with_temperatures(temperatures):
    fields = dict(np.load("healthy2-big1.npz"))
    np.savez("logged.npz", **fields | {"temperatures": temperatures, "names": ["a", "b", "c"]})


@pytest.mark.parametrize("mark", [-999, 9999, 327.67, np.inf])
def test_a_loggers_mark_is_an_unknown_temperature(mark):
    save_with_temperatures([20, mark, 20])
    command = [sys.executable, "-m", "lwot", "predict", "m", "logged.npz", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    states = [record["state"] for record in json.loads(done.stdout)["records"]]
    assert states == ["healthy", "healthy", "damaged"]
    assert f"logged.npz: the temperature of record b, {mark:g} °C, is no reading" in done.stderr


@pytest.mark.parametrize("temperatures", [[293.0, 293, 294], [293, -999, np.nan], [293, 0, 294]])
def test_temperatures_in_kelvin_are_refused(run, temperatures):
    save_with_temperatures(temperatures)
    assert "temperatures has 293: expected °C, not kelvin" in run("predict m logged.npz --json", fails=True)


def test_marks_in_an_hdf5_file_are_unknown_temperatures():
    data = lwot.load("healthy2-big1.npz")
    data.temperatures = np.array([-999.0, 20, -999])
    data.baselines = data.signals[:1]
    data.baseline_temperatures = np.array([-999.0])
    lwot.data.save(data, "logged.h5")
    file = lwot.data.DataFile("logged.h5", keep_going=True)
    np.testing.assert_array_equal(file[:].temperatures, [np.nan, 20, np.nan])
    assert np.isnan(file[:].baseline_temperatures).all()
    assert file.remarks[0].endswith("is taken as unknown. That holds for 2 records in all.")
    assert "of baseline 0, -999 °C" in file.remarks[1]


@pytest.mark.parametrize(
    ("files", "lines"),
    [
        (["cracked-again", "warm"], "\nDamage was found in record [^\n]*, of 2026-01-01.\n"),
        (
            ["cracked-again", "cracked-again", "undated-healthy"],
            "\nDamage was first found in .*2026-01-01.\nDamage was last found in .*2026-02-01.\n",
        ),
    ],
)
def test_earlier_damage_is_called_that_under_another_headline(run, files, lines):
    for month, name in enumerate(files, 1):
        lwot.data.save(lwot.load(f"{name}.npz").changed(times=[f"2026-0{month}-01"]), f"{month}.npz")
    data = " ".join(f"{month + 1}.npz" for month in range(len(files)))
    assert re.search(lines, run(f"predict m {data} -o out.csv --no-report"))


@pytest.mark.parametrize("model_and_output", ["nomodel", "warm.npz", "m -o warm.npz"])
def test_a_mistaken_name_leaves_no_lock_file(run, model_and_output):
    before = set(Path().iterdir())
    run(f"baseline {model_and_output} healthy.npz", fails=True)
    assert set(Path().iterdir()) == before
