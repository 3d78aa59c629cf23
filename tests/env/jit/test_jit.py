import os
import shutil
import subprocess
import sys

import numba
import pexpect
import pytest

from farkle_env._numba import kernel
from helpers import ROOT

PROGRAM = """
import sys, farkle_env
state = farkle_env.State((1, 5, 5))
print(len(state.moves()), "compiled" if "numba.np.arraymath" in sys.modules else "loaded", farkle_env.__file__)
"""


@pytest.fixture
def installation(tmp_path):
    """A copy of the package, and the subprocess options that use it with an isolated home directory."""
    package = shutil.copytree(ROOT / "farkle_env", tmp_path / "farkle_env", ignore=shutil.ignore_patterns("__py*"))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    return package, {"cwd": tmp_path, "env": variables | {"HOME": str(tmp_path / "home")}}


def run_program(options):
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True, **options)
    move_count, cache_status, source = process.stdout.split(maxsplit=2)
    assert source.startswith(str(options["cwd"])) and not process.stderr
    return int(move_count), cache_status


def test_kernels_are_cached_for_read_only_installation(installation):
    package, options = installation
    for directory in [package, *filter(os.path.isdir, package.iterdir())]:
        (directory / "__pycache__").touch()  # unlike permissions, a regular file also blocks root
    assert [run_program(options), run_program(options)] == [(5, "compiled"), (5, "loaded")]


def test_kernels_run_without_writable_cache_directory(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator", raising=False)
    monkeypatch.setattr("numba.core.caching.UserProvidedCacheLocator.from_function", lambda *_: None)

    def add_one(value):
        return value + 1

    add_one.__module__ = "farkle_env"
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(add_one)
    assert kernel(add_one)(1) == 2


def test_import_does_not_affect_other_numba_compilations():
    namespace = {}
    exec("def add_one(value): return value + 1", namespace)  # its __module__ is None
    assert numba.njit(namespace["add_one"])(1) == 2
    assert not any(numba.core.event._registered.values())


def test_cached_kernels_do_not_reference_numba_runtime(monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    program = "import farkle_agents as agents; agents.evaluate('ppo', ['optimal'], 1, players=2)"
    for _ in range(2):  # the second run loads every kernel from the cache
        subprocess.run([sys.executable, "-c", program], check=True)
    cached = [path for directory in ("farkle_env", "agents") for path in (ROOT / directory).rglob("*.nbc")]
    assert cached and not [path.name for path in cached if b"NRT_" in path.read_bytes()]


def test_cached_kernels_load_without_scanning_for_numba_extensions(installation):
    program = """
import numba.core.entrypoints, farkle_env
numba.core.entrypoints.init_all = lambda: print("scanned")
farkle_env.Positions.of([farkle_env.State()]).observations()
"""
    command = [sys.executable, "-c", program]
    outputs = [subprocess.check_output(command, text=True, **installation[1]) for _ in range(2)]
    assert "scanned" in outputs[0] and not outputs[1]


def test_editing_inlined_function_recompiles_callers_and_prints_notice(installation):
    package, options = installation
    assert run_program(options) == (5, "compiled")
    source = package / "core/transitions.py"
    source.write_text(
        source.read_text().replace("return int(tables.min_opening_bank", "return 0 * int(tables.min_bank")
    )
    output = pexpect.spawn(sys.executable, ["-c", PROGRAM], encoding="utf-8", timeout=120, **options).read()
    assert output.count("compiling the kernels") == 1 and "10 compiled" in output
