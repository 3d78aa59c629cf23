"""Timing utilities. Trials are interleaved, so that machine noise affects all implementations equally."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Trial = Callable[[], float]
"""Runs a workload, and returns one measurement."""


def create_rate_trial(
    workload: Callable[[], float], seconds: float = 0.25, clock: Callable[[], float] = time.perf_counter
) -> Trial:
    """Return a trial that repeats `workload` for about `seconds`. `workload` returns its number of units."""

    def run_trial() -> float:
        unit_count, start = 0.0, clock()
        while (elapsed := clock() - start) < seconds:
            unit_count += workload()
        return unit_count / elapsed

    return run_trial


def create_duration_trial(workload: Callable[[], object]) -> Trial:
    """Return a trial that measures one call of `workload`, in seconds."""

    def run_trial() -> float:
        start = time.perf_counter()
        workload()
        return time.perf_counter() - start

    return run_trial


def run_interleaved(trials: dict[str, Trial], repeats: int = 5, warm_up: bool = True) -> dict[str, list[float]]:
    """Run the trials in rotation, and return `repeats` measurements of each."""
    rates: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(repeats + warm_up):
        for name, trial in trials.items():
            rates[name].append(trial())
    return {name: values[warm_up:] for name, values in rates.items()}


def format_median(values: list[float]) -> str:
    """Format the median of `values`, with their range."""
    low, median, high = min(values), statistics.median(values), max(values)
    digits = 0 if median >= 100 else 2
    return f"{median:,.{digits}f}" + (f" ({low:,.{digits}f} to {high:,.{digits}f})" if len(values) > 1 else "")


def print_measurement(label: str, values: list[float], unit: str) -> None:
    """Print one row: the label, the median and range, and the unit."""
    print(f"  {label:<58} {format_median(values)} {unit}", flush=True)


def print_ratio(label: str, numerators: list[float], denominators: list[float], target: float | None = None) -> None:
    """Print the paired ratios, and whether their median reaches `target`."""
    ratios = [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]
    status = (
        "" if target is None else f", target {target:g}: {'met' if statistics.median(ratios) >= target else 'MISSED'}"
    )
    print_measurement(f"=> {label}", ratios, f"x{status}")


@contextmanager
def limit_cores(count: int) -> Iterator[None]:
    """Restrict the CPU affinity of all threads, including new threads and child processes, to `count` cores."""
    allowed_cores = os.sched_getaffinity(0)

    def set_affinity(cores: set[int]) -> None:
        for thread in os.scandir("/proc/self/task"):
            os.sched_setaffinity(int(thread.name), cores)

    set_affinity(set(sorted(allowed_cores)[:count]))
    try:
        yield
    finally:
        set_affinity(allowed_cores)


def run_python(*arguments: object, **environment: str) -> tuple[float, float, str]:
    """Run `python -c`, and return its wall time in seconds, its peak memory in MB, and its standard output."""
    memory_probe = (
        "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))\n"
    )
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-c", memory_probe + str(arguments[0]), *map(str, arguments[1:])]
        start = time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True, cwd=directory, env=os.environ | environment)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(process.stderr.rpartition("Name:")[0])
    return seconds, int(process.stderr.rpartition("VmHWM:")[2].split()[0]) / 1_024, process.stdout


def run_farkle(*arguments: object, **environment: str) -> tuple[float, float, str]:
    """Call `run_python` on the `farkle` command."""
    return run_python("from farkle_agents.cli import main; main()", *arguments, **environment)
