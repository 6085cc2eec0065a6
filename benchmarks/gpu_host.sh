#!/usr/bin/env bash
# benchmarks/gpu_host.sh [STAGE...]: builds, tests and times lwot on a GPU host, which needs no network.
#
#   tests      every test that runs on a GPU
#   memcheck   the kernels' tests under compute-sanitizer, and
#   racecheck  the same under its check for races
#   precision  the kernels' errors beside PyTorch's
#   targets    the headline workloads, beside every peer
#   ops        each op, beside the PyTorch that it replaces
#   sweep      the same at other sizes
#   waves      the simulator
#   twin       lwot train --twin --device cuda, on the 1 m panel
#
# By default it runs them all. Each writes $OUT/STAGE.log as it goes, and a failure stops no other stage.
# The build is kept until its sources change. With no GPU, the stages are rehearsed on the CPU at small sizes.
set -uo pipefail
cd "$(dirname "$0")/.."
home=$PWD/build/gpu-host
out=${OUT:-$home}
limit=${STAGE_SECONDS:-600}
all=(tests memcheck racecheck precision targets ops sweep waves twin)
stages=("${@:-${all[@]}}")
[[ ${1:-} != -h && ${1:-} != --help ]] || { sed -n '2,/^set/s/^# \?//p' benchmarks/gpu_host.sh; exit; }
for name in "${stages[@]}"; do
  [[ " ${all[*]} " == *" $name "* ]] || { echo "there is no stage '$name'; choose from ${all[*]}" >&2; exit 2; }
done
mkdir -p "$home" "$out"
export PYTHONPATH=$home/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

device=$(python3 benchmarks/host_needs.py "${stages[@]}") || exit
architecture=$([ "$device" = cuda ] && echo native || echo 90-real)
sources=$({
  echo "$architecture"
  python3 --version
  find csrc python CMakeLists.txt pyproject.toml -type f ! -name '*.pyc' ! -name '*.so' -print0 | sort -z | xargs -0 sha256sum
} | sha256sum)
if [ "$sources" != "$(cat "$home/site/sources" 2> /dev/null)" ]; then
  rm -rf "$home/site"
  LWOT_CUDA=ON CUDAARCHS=$architecture python3 -m pip install -q --no-index --no-build-isolation --no-deps \
    --config-settings "build-dir=$home/$architecture" --target "$home/site" . || exit
  echo "$sources" > "$home/site/sources"
  echo "== built, after $SECONDS s"
fi
# An editable install comes before PYTHONPATH.
loaded=$(python3 -c 'from lwot_ext._backend import native; print(native.__file__)') || exit
[[ $loaded == "$home/site/"* ]] || { echo "Python loads $loaded, and not this build: uninstall it" >&2; exit 1; }
python3 -m lwot info > "$out/info.log" &

pytest=(python3 -m pytest -q --tb=short -W ignore --continue-on-collection-errors)
if [ "$device" = cuda ]; then
  chosen="cuda and not on_host" rehearse=()
  # Without torch's cache, a stray access falls outside its tensor's allocation, where the sanitizer sees it.
  sanitizer=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --kernel-name kns=lwot --tool)
  python3 -c 'import xdist' 2> /dev/null && pytest+=(-n "$((($(nproc) + 1) / 2))")
else
  chosen="(cpu or baseline) and not on_host and not TestFullSize" rehearse=(--rehearse)
fi

run_stage() {
  case $1 in
    tests) timed env OMP_NUM_THREADS=2 "${pytest[@]}" tests -k "$chosen" ;;
    memcheck | racecheck)
      timed env OMP_NUM_THREADS=2 ${sanitizer:+"${sanitizer[@]}" "$1"} "${pytest[@]}" tests/lwot_ext/test_kernels.py \
        -k "$chosen and not TestFullSize"
      ;;
    targets | ops | sweep) timed python3 -m benchmarks.gpu "$1" "${rehearse[@]}" ;;
    precision | waves | twin) timed python3 -m "benchmarks.$1" "$device" ;;
  esac
}
timed() { timeout -s INT -k 10 "$limit" "$@"; }

status=0
for name in "${stages[@]}"; do
  outcome=passed
  run_stage "$name" > "$out/$name.log" 2>&1 || outcome=FAILED status=1
  echo "== $name $outcome, after $SECONDS s"
  grep -E '^(\||FAILED|ERROR)|[0-9] (passed|failed)|Interrupt|SUMMARY' "$out/$name.log"
done
wait
exit $status
