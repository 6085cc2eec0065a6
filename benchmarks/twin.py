"""python -m benchmarks.twin DEVICE: commissions the simulated 1 m panel through the command.

Its panel file is 5% wrong in stiffness and 3% in thickness. On a CPU the small panel C0 stands in for it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lwot

from .commands import median_seconds
from .results import markdown, three_digits
from .waves import C0, METRE, WRONG


def twin_table(device):
    panel, name = (C0.varied(METRE), "the 1 m panel") if device == "cuda" else (C0, "C0")
    noisy = panel.varied({"signal.snr_db": 45})
    healthy = lwot.waves.simulate(noisy, 0, healthy=6, device=device).changed(labels=None)
    damaged = lwot.waves.simulate(noisy, 4, seed=1, device=device)
    with tempfile.TemporaryDirectory() as folder:
        folder = Path(folder)
        lwot.data.save(healthy, folder / "healthy.h5")
        lwot.waves.save_panel(panel.varied(WRONG), folder / "panel.toml")
        line = f"-m lwot train healthy.h5 --twin panel.toml --device {device} -o model"
        seconds = median_seconds(
            lambda: subprocess.run([sys.executable, *line.split()], cwd=folder, check=True), 1
        )
        here, on_cpu = (
            lwot.load_model(folder / "model", own).predict(damaged).estimates for own in (device, "cpu")
        )
    misses = 1e3 * np.linalg.norm(here[:, :2] - damaged.labels[:, :2], axis=1)
    rows = [
        [f"`lwot train --twin`, {name}", f"{three_digits(seconds)} s"],
        ["Its misses on 4 damages from the full solver", ", ".join(f"{miss:.0f}" for miss in misses) + " mm"],
        ["Their largest change when the CPU predicts", f"{1e3 * np.abs(here - on_cpu)[:, :2].max():.1e} mm"],
    ]
    return markdown(["Commissioning", "Measured"], rows)


if __name__ == "__main__":
    print(twin_table(sys.argv[1]))
