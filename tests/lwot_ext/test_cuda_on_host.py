"""Builds the CUDA sources for the CPU, and runs the kernel tests on that build under AddressSanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **environment):
    # The environment's own cmake and ninja, even where it has not been activated.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | environment
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[:6000]
    return done.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer")
def test_kernels_on_the_host_build():
    libraries = [run("g++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    if not all(Path(library).is_absolute() for library in libraries):
        pytest.skip("g++ has no AddressSanitizer here")
    build = ROOT / "build" / f"cuda-on-host-{sys.implementation.cache_tag}"
    options = {
        "LWOT_CUDA_ON_HOST": "ON",
        "CMAKE_CXX_COMPILER": "g++",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": run(sys.executable, "-m", "pybind11", "--cmakedir"),
    }
    run("cmake", "-B", build, "-G", "Ninja", *(f"-D{name}={value}" for name, value in options.items()))
    run("cmake", "--build", build, "--parallel", str(os.cpu_count()))

    report = run(
        *(sys.executable, "-m", "pytest", "-xv", "--capture=sys", "tests/lwot_ext/test_kernels.py"),
        *("-k", "not (TestFullSize and host)"),
        LWOT_TEST_HOST_BUILD=str(next(build.glob("_native*.so"))),
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0",
        CUDA_VISIBLE_DEVICES="",
    )
    assert "test_minimax[cuda-on-host" in report
