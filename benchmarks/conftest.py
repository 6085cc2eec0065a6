import ctypes
import platform

import pytest
import torch

import lwot_ext

from .results import collect, ratio_table


def pytest_addoption(parser):
    parser.addoption(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"]
    )
    parser.addoption("--instruction-set", default=lwot_ext.instruction_sets()[0])
    parser.addoption(
        "--tf32", action="store_true", help="let the peers use TF32; lwot's kernels keep float32's precision"
    )
    parser.addoption("--sweep", action="store_true", help="also run the sweep over sizes")


def pytest_configure():
    # glibc hands large blocks back to the system, and PyTorch then spends up to half its time on page faults.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


@pytest.fixture
def device(pytestconfig):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = pytestconfig.getoption("tf32")
    torch.backends.cudnn.benchmark = True
    with lwot_ext.instruction_set(pytestconfig.getoption("instruction_set")):
        yield pytestconfig.getoption("device")


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    timings = [timing.as_dict(include_data=False) for timing in config._benchmarksession.benchmarks if timing]
    if timings:
        terminalreporter.write_line(ratio_table(collect(timings)))
