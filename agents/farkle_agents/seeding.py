"""Seeding the global random generators that a user's agent may sample from."""

import contextlib
import functools
import importlib.abc
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

from farkle_env._utils import validate_integer
from farkle_env.agents import get_signature


class SeedStream(IntEnum):
    """The independent streams of one seed. Published results depend on these values."""

    GAMES = 1
    TRAINING = 2
    LEARNING_CURVE = 3
    FINAL_EVALUATION = 4
    DATASET = 2**32
    """A substream of `GAMES`, above those of a tournament's matches."""


def derive_seeds(seed: int, count: int, *stream: int) -> list[int]:
    """Derive `count` 64-bit seeds from `seed`. `stream` is a `SeedStream`, followed by any substream indices."""
    sequence = np.random.SeedSequence(validate_integer("seed", seed, 0), spawn_key=stream)
    return list(map(int, sequence.generate_state(count, np.uint64)))


@contextlib.contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed `random`, NumPy and torch inside the block, and restore their states afterwards.

    This does not import torch. If the block imports it, it is seeded at that moment.

    Args:
        seed: A non-negative integer.
    """
    seed = validate_integer("seed", seed, 0)
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            stack.enter_context(torch.random.fork_rng(devices=list(devices)))
            # fork_rng does not restore the seed that is queued for an uninitialized device.
            stack.callback(torch.manual_seed, torch.initial_seed())
            torch.manual_seed(seed % 2**64)
        else:
            sys.meta_path.insert(0, finder := _TorchSeeder(seed % 2**64))
            stack.callback(sys.meta_path.remove, finder)
        yield


def get_generator_states() -> dict[str, Any]:
    """Return the states of the global generators as JSON data. That of torch is included only if it is imported."""
    states = {"random": random.getstate(), "numpy": [np.asarray(part).tolist() for part in np.random.get_state()]}
    if torch := sys.modules.get("torch"):
        device_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        states["torch"] = [state.tolist() for state in (torch.get_rng_state(), *device_states)]
    return states


def set_generator_states(states: dict[str, Any]) -> None:
    """Restore the output of `get_generator_states`."""
    version, internal_state, next_gaussian = states["random"]
    random.setstate((version, tuple(internal_state), next_gaussian))
    np.random.set_state(tuple(states["numpy"]))
    if "torch" in states:
        import torch  # slow to import

        cpu_state, *device_states = (torch.tensor(state, dtype=torch.uint8) for state in states["torch"])
        torch.set_rng_state(cpu_state)
        torch.cuda.set_rng_state_all(device_states)


def apply_seed_argument[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run inside `seed_global_generators`, with the value of its parameter `seed`."""

    @functools.wraps(function)
    def run_seeded(*arguments: P.args, **keywords: P.kwargs) -> R:
        bound_arguments = get_signature(function).bind(*arguments, **keywords)
        bound_arguments.apply_defaults()
        with seed_global_generators(bound_arguments.arguments["seed"]):
            return function(*arguments, **keywords)

    return run_seeded


class _TorchSeeder(importlib.abc.MetaPathFinder):
    """Seeds torch directly after its import, before the importing module can initialize weights."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def find_spec(self, fullname: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname == "torch" else None
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute_module(module)
                module.manual_seed(self._seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
