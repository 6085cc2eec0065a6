"""Lists what this host lacks for the named stages of gpu_host.sh, and prints the device that they would use.

It fails if the build or a stage could not run. It needs nothing of lwot's.
"""

import importlib.util
import shutil
import sys

TO_BUILD = ["torch", "numpy", "scikit_build_core", "pybind11"], ["nvcc", "c++", "cmake"]
# What lwot imports to train and simulate. Its readers of other formats are not needed here.
OF_LWOT = [
    "scipy",
    "h5py",
    "pydantic",
    "tomlkit",
    "chardet",
    "psutil",
    "sklearn",
    "safetensors",
    "typer",
    "rich",
    "pytest",
]
FOR_STAGES = {
    "tests": (["ot", "matplotlib", "jinja2", "openpyxl", "skimage", "nptdms", "pyuff"], []),
    "memcheck": ([], ["compute-sanitizer"]),
    "racecheck": ([], ["compute-sanitizer"]),
    "targets": (["jax"], []),
}
FOR_PEERS_ON_GPU = ["triton", "jax_plugins"], []


def main(stages):
    has_torch = importlib.util.find_spec("torch")
    device = "cuda" if has_torch and importlib.import_module("torch").cuda.is_available() else "cpu"
    needs = {"the build": TO_BUILD, "lwot": (OF_LWOT, [])}
    needs |= {f"the stage {stage}": FOR_STAGES[stage] for stage in stages if stage in FOR_STAGES}
    if device == "cuda" and "targets" in stages:
        needs["the peers"] = FOR_PEERS_ON_GPU
    lacking = []
    for purpose, (modules, programs) in needs.items():
        lacking += [
            f"the module {name}, for {purpose}" for name in modules if not importlib.util.find_spec(name)
        ]
        if device == "cuda" or purpose == "the build":  # a rehearsal runs no sanitizer
            lacking += [f"the program {name}, for {purpose}" for name in programs if not shutil.which(name)]
    if lacking:
        sys.exit(
            "\n  ".join(["This host lacks:", *lacking])
            + "\nModules can be brought in a folder on PYTHONPATH."
        )
    if device == "cpu":
        print("torch sees no GPU, so this is a rehearsal on the CPU.", file=sys.stderr)
    print(device)


if __name__ == "__main__":
    main(sys.argv[1:])
