"""`make bench`. Pass module names to run only those benchmarks. It requires Linux and an idle machine."""

import importlib
import os
import platform
import sys
from importlib.metadata import version

MODULE_NAMES = ("environments", "solving", "learning", "tournaments", "general", "survey")

if __name__ == "__main__":
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("numba", "gymnasium", "pgx", "jax", "envpool", "open-spiel")
    )
    print(f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} cores, {libraries}")
    print("Each measurement is a median, with the range of its repeats.")
    for module_name in sys.argv[1:] or MODULE_NAMES:
        importlib.import_module(module_name).main()
