"""The disk cache of solutions, keyed by a hash of the rules and the opponent, and verified by checksums."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import safetensors.numpy
from platformdirs import user_cache_path

from farkle_env._numba import Array
from farkle_env._utils import FarkleError, print_notice, write_atomically
from farkle_env.core.rules import Rules

SOLUTION_FORMAT = 1
type Arrays = dict[str, Array]


def get_cache_path(rules: Rules, players: int, policy_digest: str | None = None) -> Path:
    """Return the path of a solution, in `FARKLE_CACHE_DIR` or the user's cache directory."""
    key_parts = [SOLUTION_FORMAT, players, rules.get_effective_fields(players)]
    key = json.dumps([*key_parts, policy_digest] if policy_digest else key_parts, sort_keys=True)
    directory = Path(os.environ.get("FARKLE_CACHE_DIR") or user_cache_path("farkle-env")).expanduser()
    return directory / f"solution-{hashlib.sha256(key.encode()).hexdigest()[:24]}.safetensors"


def _build_metadata(path: Path, arrays: Arrays) -> dict[str, str]:
    checksums = {name: [array.shape, array.dtype.str, zlib.crc32(array.data)] for name, array in sorted(arrays.items())}
    return {"format": str(SOLUTION_FORMAT), "key": path.stem, "checksums": json.dumps(checksums)}


def _read_arrays(path: Path) -> Arrays | None:
    """Return None if the file is missing, corrupt or outdated."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
            return arrays if file.metadata() == _build_metadata(path, arrays) else None
    except OSError, TypeError, safetensors.SafetensorError:
        return None


def load_or_compute(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """Read the arrays at `path`, or compute and store them under a lock, so that concurrent processes compute once."""
    if arrays := _read_arrays(path):
        return arrays
    from filelock import FileLock  # slow to import, and only needed on a cache miss

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock")).acquire(poll_interval=0.2)
    except OSError as error:
        raise FarkleError(
            f"cannot cache solutions in {path.parent}: {error.strerror}. Set FARKLE_CACHE_DIR to another directory."
        ) from None
    with lock:
        if not (arrays := _read_arrays(path)):  # another process may have stored them while this one waited
            arrays = compute()
            try:
                write_atomically(path, safetensors.numpy.save(arrays, _build_metadata(path, arrays)))
            except OSError as error:
                print_notice(f"The solution could not be saved in {path.parent}: {error.strerror}.")
        return arrays
