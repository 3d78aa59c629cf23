import os
import signal
import sys

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.register_profile("long", max_examples=5_000, deadline=None, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# A background process ignores SIGINT, and the subprocesses that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _isolate_solver_cache(tmp_path_factory, worker_id):
    """The workers of one test run share a solver cache, separate from the user's."""
    base = tmp_path_factory.getbasetemp()
    directory = (base if worker_id == "master" else base.parent) / "solutions"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARKLE_CACHE_DIR", os.environ.get("FARKLE_TEST_CACHE_DIR", str(directory)))
        yield


@pytest.fixture
def farkle(capsys, tmp_path, monkeypatch):
    """A function that runs the CLI in-process in an empty directory, and returns (exit code, stdout, stderr)."""
    from farkle_agents.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run_command
