"""Expanding a grid of config values into the settings of a sweep."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from farkle_agents.training.config import TrainConfig
from farkle_env import FarkleError
from farkle_env._utils import normalize_name

MAX_SETTINGS = 100

type Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Setting:
    """A config that is trained with each seed.

    Attributes:
        name: The overrides that distinguish it from the other settings, as text.
        overrides: The validated JSON value of each overridden key.
        config: The config of its first seed.
    """

    name: str
    overrides: dict[str, Any]
    config: TrainConfig


def _expand_grid(grid: Grid) -> list[Mapping[str, Any]]:
    if not isinstance(grid, Mapping):
        if not (isinstance(grid, Sequence) and all(isinstance(overrides, Mapping) for overrides in grid)):
            raise FarkleError(f"grid must be a dict of lists, or a list of dicts, not {grid!r}.")
        _validate_setting_count(len(grid))
        return list(grid)
    for key, values in grid.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise FarkleError(f"grid[{key!r}] must be a list of values, such as [{values!r}].")
    axes = [list(values) for values in grid.values()]
    _validate_setting_count(math.prod(map(len, axes)))
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]


def _validate_setting_count(count: int) -> None:
    if not 1 <= count <= MAX_SETTINGS:
        raise FarkleError(f"the grid has {count:,} settings, and must have from 1 to {MAX_SETTINGS}.")


def _get_json_value(config: TrainConfig, key: str) -> Any:
    if key == "rules":
        return config.rules.to_spec()
    return (config.rules if key.startswith("rules.") else config).model_dump(mode="json")[key.removeprefix("rules.")]


def create_settings(base: TrainConfig, grid: Grid) -> list[Setting]:
    """Apply each combination of `grid` to `base`.

    Raises:
        FarkleError: If a combination is invalid, cannot be scored, or duplicates another one.
    """
    combinations = _expand_grid(grid)
    configs = [base.apply_overrides(overrides) for overrides in combinations]
    all_overrides = [
        {key: _get_json_value(config, key) for key in map(normalize_name, overrides)}
        for config, overrides in zip(configs, combinations, strict=True)
    ]
    settings: list[Setting] = []
    for config, overrides in zip(configs, all_overrides, strict=True):
        labels = [
            f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
            for key, value in overrides.items()
            if any((key, value) not in other.items() for other in all_overrides)
        ]
        name = " ".join(labels) or "base"
        if config.seed != configs[0].seed:
            raise FarkleError("seed takes one value, the first seed. Set their number with --seeds (seeds=).")
        if not config.evaluation_games:
            raise FarkleError("evaluation_games must be above 0, because the final evaluation scores each run.")
        if any(config == other.config for other in settings):
            raise FarkleError(f"two settings have the same config, with {overrides}. List each value once.")
        settings.append(Setting(name, overrides, config))
    return settings
