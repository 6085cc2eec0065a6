"""The hardware's peak rate of float32 arithmetic, from which a workload's floor follows."""

import functools
import subprocess
import tempfile
import time
from pathlib import Path

import torch

_MULTIPLY_ADDS = """
#include <stdio.h>
#include <time.h>
typedef float Vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
int main(int one, char** _) {
  Vector sums[12], factor = (Vector){} + 0.5f / one;
  for (int i = 0; i < 12; ++i) sums[i] = factor * (float)i;
  const long rounds = 30000000, start = clock();
  for (long k = 0; k < rounds; ++k)
    _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) sums[i] = sums[i] * factor + factor;
  for (int i = 1; i < 12; ++i) sums[0] += sums[i];
  printf("%g %g", rounds * 12.0 * sizeof(Vector) / 2 * CLOCKS_PER_SEC / (clock() - start), sums[0][0]);
}
"""


@functools.cache
def peak_flops(device):
    """On a CPU, a loop of multiply-adds in registers, times the threads. On a GPU, a large product."""
    if device == "cuda":
        a, times = torch.randn(8192, 8192, device=device), []
        for _ in range(5):
            start = time.perf_counter()
            (a @ a)[0, 0].item()
            times.append(time.perf_counter() - start)
        return 2 * len(a) ** 3 / min(times)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        subprocess.run(
            ["cc", "-O2", "-march=native", "-xc", "-", "-o", program],
            input=_MULTIPLY_ADDS,
            text=True,
            check=True,
        )
        return torch.get_num_threads() * max(
            float(subprocess.check_output(program).split()[0]) for _ in range(5)
        )
