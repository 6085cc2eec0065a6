#!/usr/bin/env bash
# Builds lwot on a GPU host that has no network, then runs the tests and the benchmarks on the GPU.
# The host needs nvcc, and lwot's dependencies and build requirements in its python. Logs go to $OUT.
# With no GPU, the same steps run on the CPU as a rehearsal.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-build/gpu-host}
mkdir -p "$out"
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT

device=$(python3 -c 'import torch; print("cuda" if torch.cuda.is_available() else "cpu")')
architecture=$([ "$device" = cuda ] && echo native || echo 90-real)
LWOT_CUDA=ON CUDAARCHS=$architecture python3 -m pip install -q --no-index --no-build-isolation --no-deps \
  --target "$site" . || exit
export PYTHONPATH=$site
python3 -m lwot info | tee "$out/info.txt"

status=0
stage() { # name, seconds allowed, arguments of pytest
  timeout -s INT "$2" python3 -m pytest -q --tb=short -W ignore "${@:3}" > "$out/$1.log" 2>&1 || status=1
  echo "== $1, after $SECONDS s"
  grep -E '^(\||FAILED|ERROR)| passed| failed|Interrupt' "$out/$1.log"
}
if [ "$device" = cuda ]; then
  stage tests 120 tests -k "cuda and not on_host"
else
  stage tests 120 tests -k "(cpu or baseline) and not on_host"
fi
stage ops 30 benchmarks/test_ops.py --benchmark-json "$out/ops.json"
timeout 60 python3 -m benchmarks.waves "$device" | tee "$out/waves.md"
# Whatever is left of 8 minutes. If it runs out, the table has the workloads that finished.
stage targets $((465 - SECONDS > 1 ? 465 - SECONDS : 1)) benchmarks/test_targets.py --benchmark-json "$out/targets.json"
exit $status
