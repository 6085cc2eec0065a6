import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

# test_cuda_on_host.py runs the kernel tests again with this set to its own build.
HOST_BUILD = os.environ.get("LWOT_TEST_HOST_BUILD")
if HOST_BUILD:
    spec = importlib.util.spec_from_file_location("lwot_ext._native", HOST_BUILD)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

import lwot_ext  # noqa: E402
from lwot.cli import main  # noqa: E402

GPUS = ["cuda"] if torch.cuda.is_available() else []


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    return request.param


@pytest.fixture(params=lwot_ext.instruction_sets() + GPUS)
def backend(request):
    """The device on which one of the back ends runs."""
    if request.param == "cuda":
        yield "cuda"
    else:
        with lwot_ext.instruction_set(request.param):
            yield "cpu"


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data in ../shared is absent")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Returns its output, or its message if it fails."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["lwot", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        assert bool(stop.value.code) == fails, stop.value.code
        return stop.value.code if fails else capsys.readouterr().out

    return run
