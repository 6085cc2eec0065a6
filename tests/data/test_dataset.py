import os
import pickle

import h5py
import numpy as np
import pytest

import lwot
from lwot.files import atomic
from tests.helpers import changed, toy_panel


def assert_same(a, b):
    for name, value in vars(a).items():
        np.testing.assert_array_equal(getattr(b, name), value, err_msg=name)


@pytest.mark.parametrize("name", ["d.h5", "d.npz", "D.NPZ"])
def test_round_trip(tmp_path, name):
    full = toy_panel(4, label_names=["x µm", "s"], transducers=np.ones((3, 2)), healthy=[0, 1, 0, 0])
    full = changed(
        full,
        names=list("aé=d"),
        times=["2024-01-02", "NaT", "2024-01-02T03:04:05.5", "1999"],
        label_units=["mm", ""],
    )
    full = changed(
        full,
        temperatures=[1, 2, np.nan, 4],
        baseline_temperatures=[7],
        noise=np.ones((4, 3)),
        faults=np.eye(4, 3),
    )
    for data in (full, lwot.Dataset(full.signals, None, full.paths, 1e6)):
        lwot.data.save(data, tmp_path / name)
        assert_same(data, lwot.load(tmp_path / name))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_npz_as_people_save_it(tmp_path):
    data = toy_panel(4)
    np.savez_compressed(
        tmp_path / "d.npz",
        Signals=np.asfortranarray(data.signals, ">f8"),
        baselines=data.baselines[0],
        paths=data.paths.astype(float),
        SAMPLING_RATE=[[1000000]],
        frequency=100000,
        labels=data.labels,
        label_names=[b"x ", b"severity"],
        label_ranges=data.label_ranges,
        comment="ignored",
    )
    assert_same(data, lwot.load(tmp_path / "d.npz"))


def test_a_subset_keeps_each_records_baseline_and_labels():
    data = toy_panel(5)
    data = changed(data, baselines=2 * data.signals)
    for chosen in (slice(1, 3), [1, 2], np.array([0, 1, 1, 0, 0], bool)):
        np.testing.assert_array_equal(data[chosen].baselines, 2 * data.signals[1:3])
        np.testing.assert_array_equal(data[chosen].labels, data.labels[1:3])
    assert len(data[-1]) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"signals": np.ones((2, 80))}, r"signals to have shape \(records, paths, samples\), got \(2, 80\)"),
        ({"signals": np.ones((0, 3, 80))}, "0 records"),
        ({"signals": np.full((2, 3, 80), 1e300)}, r"signals\[0, 0, 0\] is inf"),
        ({"signals": np.full((2, 3, 80), "a")}, "real numbers"),
        ({"baselines": np.ones((3, 3, 80))}, "1 baseline, or 2 .* got 3"),
        ({"baselines": np.ones((1, 3, 79))}, r"\(1 or 2, 3, 80\), got \(1, 3, 79\)"),
        ({"paths": [[0, 1], [0, 1], [1, 2]]}, r"\[0, 1\] more than once"),
        ({"paths": [[0, 1], [0, 2], [1, 2.5]]}, "whole"),
        ({"transducers": np.ones((2, 2))}, "transducer 2, but there are 2"),
        ({"sampling_rate": 0}, "positive"),
        ({"sampling_rate": 1}, "over half of sampling_rate"),
        ({"labels": [[0.2, np.nan], [0.2, 0.5]]}, "record 0 has the labels"),
        ({"labels": [[0.2, 0.5], [200, 0.5]]}, "record 1 has x = 200, outside"),
        ({"label_names": ["x", "X"]}, "must differ"),
        ({"label_names": ["x"]}, "2 label_names, got 1"),
        ({"healthy": [2, 0]}, "true and false"),
    ],
)
def test_bad_fields_are_named(fields, message):
    with pytest.raises(lwot.InputError, match=message):
        toy_panel(2, **fields)


@pytest.mark.parametrize("name", ["d.h5", "d.npz"])
def test_damaged_files_are_named(tmp_path, name):
    path, data = tmp_path / name, toy_panel()
    lwot.data.save(data, path)
    whole = path.read_bytes()
    inside = whole.index(data.signals[3].tobytes()) + 9
    for broken in (b"", whole[:-100], whole[:inside] + bytes([whole[inside] ^ 1]) + whole[inside + 1 :]):
        path.write_bytes(broken)
        with pytest.raises(lwot.InputError, match=name):
            lwot.load(path)


def test_a_changed_label_is_seen(tmp_path):
    lwot.data.save(toy_panel(), tmp_path / "d.h5")
    with h5py.File(tmp_path / "d.h5", "a") as file:
        file["labels"][0, 0] = 0.3
    with pytest.raises(lwot.InputError, match="d.h5: it is corrupt"):
        lwot.load(tmp_path / "d.h5")


def test_a_file_is_read_in_batches_or_refused_before_it_fills_memory(tmp_path, monkeypatch):
    data = changed(toy_panel(9), baselines=toy_panel(9, seed=1).signals, names=list("abcdefghi"))
    lwot.data.save(data, tmp_path / "d.h5")
    monkeypatch.setattr(lwot.data.storage, "_BATCH_BYTES", data.signals[:4].nbytes)
    file = lwot.data.DataFile(tmp_path / "d.h5")
    for batch, first in zip(file.batches(), (0, 4, 8), strict=True):
        assert_same(data[first : first + 4], batch)
    assert_same(data[[7, 2, 7]], file[[7, 2, 7]])

    with h5py.File(tmp_path / "huge.h5", "w") as huge:
        huge.attrs.update(format="lwot data set", version=1)
        huge["paths"], huge["sampling_rate"] = [[0, 1]], 1e6
        huge.create_dataset("signals", (10**4, 1, 10**9), "f4", chunks=(1, 1, 100))
    with pytest.raises(lwot.InputError, match="huge.h5: .* needs 40,000.0 GB"):
        lwot.load(tmp_path / "huge.h5")


def test_newer_foreign_and_incomplete_files_are_refused(tmp_path):
    lwot.data.save(toy_panel(), tmp_path / "newer.h5")
    with h5py.File(tmp_path / "newer.h5", "a") as file:
        file.attrs["version"] = 99
    h5py.File(tmp_path / "foreign.h5", "w").close()
    np.savez(tmp_path / "part.npz", signals=np.ones((1, 1, 1)))
    for name, message in [
        ("newer.h5", "version 99"),
        ("foreign.h5", "another program"),
        ("part.npz", "no paths or sampling_rate"),
        ("absent.h5", "no such file"),
    ]:
        with pytest.raises(lwot.InputError, match=message):
            lwot.load(tmp_path / name)


def test_loading_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "a.npz", signals=np.array([Payload()]), baselines=0, paths=0, sampling_rate=1)
    (tmp_path / "b.npz").write_bytes(pickle.dumps(Payload()))
    for read, name in ((lwot.load, "a.npz"), (lwot.load, "b.npz"), (lwot.load_model, "b.npz")):
        with pytest.raises(lwot.InputError):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "file") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "earlier"}
