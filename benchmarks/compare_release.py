"""Compare the rates of this checkout with those of another one, such as that of a release.

Each module in `MODULE_NAMES` defines `create_trials()`, which maps labels to trials. A trial does about 0.1 s of work
and returns its rate, and it uses only names that both checkouts have. Each checkout runs in its own worker process.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from timing import Trial, print_measurement, print_ratio, run_interleaved

MODULE_NAMES = ("opponents", "exact_values", "general")
THIS_CHECKOUT = Path(__file__).resolve().parents[1]

_worker_trials: dict[str, Trial] = {}


def write_distribution_metadata(checkout, output_directory):
    """Write the entry points of `checkout`. Earlier in `sys.path`, they shadow those of the installed distribution."""
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    metadata_directory = Path(output_directory, f"farkle_env-{project['version']}.dist-info")
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    entry_points = (f"{name} = {target}" for name, target in project["entry-points"]["farkle.agents"].items())
    (metadata_directory / "entry_points.txt").write_text("\n".join(["[farkle.agents]", *entry_points]))


def prepend_import_paths(paths):
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)  # for the subprocesses of a trial


def load_trials(module_name):
    """Replace the worker's trials with those of the module, and return their labels."""
    _worker_trials.clear()
    _worker_trials.update(importlib.import_module(module_name).create_trials())
    return list(_worker_trials)


def run_trial(label):
    return _worker_trials[label]()


@contextmanager
def start_worker(checkout):
    with tempfile.TemporaryDirectory() as metadata_directory:
        write_distribution_metadata(checkout, metadata_directory)
        paths = [metadata_directory, str(checkout), str(checkout / "agents")]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepend_import_paths, (paths,)) as worker:
            yield worker


def compare_trial(label, workers, repeats):
    trials = {name: lambda worker=worker: worker.submit(run_trial, label).result() for name, worker in workers.items()}
    rates = run_interleaved(trials, repeats)
    print(label)
    for name, values in rates.items():
        print_measurement(name, values, "per second")
    print_ratio("ratio", *rates.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the directory of the other checkout")
    parser.add_argument("modules", nargs="*", choices=MODULE_NAMES, help="the modules to run (default: all)")
    parser.add_argument("--match", default="", metavar="TEXT", help="run only the trials whose label contains TEXT")
    parser.add_argument("--repeats", type=int, default=9, help="the measurements per checkout (default: %(default)s)")
    arguments = parser.parse_args()
    if not (arguments.checkout / "farkle_env").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of farkle-env")
    with start_worker(THIS_CHECKOUT) as this_worker, start_worker(arguments.checkout.resolve()) as other_worker:
        workers = {"this checkout": this_worker, "the other checkout": other_worker}
        for module_name in arguments.modules or MODULE_NAMES:
            labels, _ = (worker.submit(load_trials, module_name).result() for worker in workers.values())
            for label in labels:
                if arguments.match in label:
                    compare_trial(label, workers, arguments.repeats)


if __name__ == "__main__":
    main()
