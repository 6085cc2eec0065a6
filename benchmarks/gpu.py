"""python -m benchmarks.gpu SECTION [--tf32] [--only TEXT] [--rehearse]: a table of GPU timings, quickly.

Compiling the peers takes minutes and timing them seconds. So the contenders are set up on all the cores at
once, and then timed one at a time while the other processes sleep.
"""

import argparse
import contextlib
import multiprocessing
import os
import queue
import statistics
import sys
import traceback
import warnings

import torch

import lwot_ext

from . import test_ops, test_sweep, test_targets
from .harness import Case, agree, ready, seconds_of, set_up
from .results import Result, ratio_table
from .workloads import algorithm_1, own_loop, sinkhorn

SECONDS = {"targets": 0.25, "ops": 0.1, "sweep": 0.03}  # of timing, for each contender
REHEARSED = ["Sinkhorn, 200 ", "Algorithm 1, batches 80", "ICNN", "batch 7"]  # small enough for a CPU


def target_cases():
    largest = Case(
        "Algorithm 1, batches of 65,536", algorithm_1, {"batch": (65536, 65536)}, test_targets.PEERS, (2, 2)
    )
    for case in (*test_targets.CASES[:2], largest, *test_targets.CASES[2:]):
        if case.workload is own_loop:  # nobody has a graph there
            yield case
        else:
            eager = [peer for peer in case.peers if peer.split(",")[0] == "PyTorch"]
            yield case._replace(
                peers=(*case.peers, *(own.replace("PyTorch", "PyTorch graph") for own in eager))
            )
    for points in (200, 2000, 10000):
        name, peers = f"Sinkhorn, {points:,} points", ("PyTorch graph", "PyTorch compiled", "JAX")
        yield Case(f"{name}, peers in logarithms", sinkhorn, {"points": points}, peers, (2, 2))
        yield Case(
            f"{name}, peers plain", sinkhorn, {"points": points, "in_logarithms": False}, peers, (2, 2)
        )
        yield Case(f"{name}, through `solve`", sinkhorn, {"points": points, "through_solve": True}, ())


CASES = {"targets": target_cases, "ops": lambda: test_ops.CASES, "sweep": test_sweep.cases}


@contextlib.contextmanager
def reporting(case, contender):
    """One contender's failure leaves a gap in the table."""
    try:
        yield
    except Exception:
        print(f"FAILED {case.name}: {contender}\n{traceback.format_exc()[-1500:]}", flush=True)


def _can_go_on(device):
    """A stray access breaks its process for good, which must then leave the other entries to the others."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        return False
    return True


def work(entries, waiting, options, all_ready, turn, found):
    """Sets up the entries whose numbers it can take from `waiting`, and times them in its turn."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.tf32
    torch.backends.cudnn.benchmark = True
    seconds, prepared = SECONDS[options.section], []
    for number in iter(waiting.get, None):
        case, contender = entries[number]
        with reporting(case, contender), lwot_ext.kernels_only():
            run, numbers = set_up(case, contender, options.device)
            prepared.append((number, run, numbers, ready(run, case, contender, options.device, seconds)[0]))
        if not _can_go_on(options.device):
            break
    all_ready.wait()
    with turn:
        for number, run, numbers, timed in prepared:
            with reporting(*entries[number]), lwot_ext.kernels_only():
                timed()
                times = [seconds_of(timed) for _ in range(3)]
                while sum(times) < seconds:
                    times.append(seconds_of(timed))
                found.put((number, statistics.median(times) / run.repeats, numbers.numpy()))
    all_ready.wait()  # a process that ends would disturb those still being timed


def measured(entries, options):
    """{number of an entry: (seconds, numbers)}"""
    processes = multiprocessing.get_context("spawn")
    slow = [number for number, (_, who) in enumerate(entries) if "compiled" in who or who == "JAX"]
    count = min(len(os.sched_getaffinity(0)), max(len(slow), 1 + len(entries) // 40))
    waiting, found, all_ready = processes.Queue(), processes.Queue(), processes.Barrier(count)
    for number in [*slow, *sorted(set(range(len(entries))) - set(slow)), *[None] * count]:
        waiting.put(number)
    arguments = entries, waiting, options, all_ready, processes.Lock(), found
    workers = [processes.Process(target=work, args=arguments, daemon=True) for _ in range(count)]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    for worker in workers:
        worker.start()
    timings = {}
    while any(worker.is_alive() for worker in workers) or not found.empty():
        if any(worker.exitcode for worker in workers):
            sys.exit("a process of the benchmark died")
        with contextlib.suppress(queue.Empty):
            number, seconds, numbers = found.get(timeout=0.2)
            timings[number] = seconds, torch.from_numpy(numbers)
            case, contender = entries[number]
            print(f"{case.name}: {contender}: {1e3 * seconds:.4f} ms", file=sys.stderr)  # outlives a timeout
    return timings


def results_of(options):
    """Also says whether every contender ran, and gave lwot's numbers."""
    cases = [
        case for case in CASES[options.section]() if any(text in case.name for text in options.only or [""])
    ]
    if not cases:
        sys.exit(f"no work has {' or '.join(options.only)} in its name")
    entries = [(case, contender) for case in cases for contender in ("lwot", *case.peers)]
    timings = measured(entries, options)
    results, expected = {case.name: Result(case.name, case.target[1], None) for case in cases}, {}
    complete = len(timings) == len(entries)
    for number, (seconds, numbers) in sorted(timings.items()):
        case, contender = entries[number]
        if agree(numbers, expected.setdefault(case.name, numbers)):
            results[case.name].add(contender, seconds)
        else:
            print(f"FAILED {case.name}: the numbers of {contender} are not lwot's")
            complete = False
    return list(results.values()), complete


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=CASES)
    parser.add_argument("--tf32", action="store_true", help="let the peers use TF32")
    parser.add_argument("--only", action="append", help="the work whose name has this text")
    parser.add_argument("--rehearse", dest="device", action="store_const", const="cpu", default="cuda")
    options = parser.parse_args(arguments)
    if options.device == "cpu":
        options.only = options.only or REHEARSED
    return options


def table_for_manual(section):
    """Of the sweep, only the worst and the median point."""
    results, complete = results_of(parse([section]))
    if not complete:
        sys.exit(f"the section {section} is incomplete")
    if section == "sweep":
        results.sort(key=lambda result: result.ratio)
        results = [results[0], results[len(results) // 2]]
    return ratio_table(results)


def main():
    results, complete = results_of(parse(sys.argv[1:]))
    print(ratio_table(results))
    sys.exit(not complete)


if __name__ == "__main__":
    main()
