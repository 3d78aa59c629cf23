"""Parsing `--set KEY=VALUE`. Values have the syntax of a config file, and the config validates them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from farkle_agents.training.config import TrainConfig
from farkle_env import FarkleError, Rules
from farkle_env._utils import format_unknown_name, normalize_name, parse_integer_list, parse_yaml

_LIST_KEYS = ("layers", "opponents")
_FIELDS = TrainConfig.model_fields | {f"rules.{name}": field for name, field in Rules.model_fields.items()}


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Return one value for each key. A list needs no brackets."""
    return _parse_assignments(assignments, _parse_value)


def parse_grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Return the comma-separated values of each key. A value that is a list of several items needs brackets."""
    return _parse_assignments(assignments, _parse_values)


def _parse_assignments[Value](assignments: Sequence[str], parse: Callable[[str, str], Value]) -> dict[str, Value]:
    values = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        if not (name and text):
            raise FarkleError(f"--set must be KEY=VALUE, such as learning_rate=3e-4, not {assignment!r}.")
        if (key := normalize_name(name)) not in _FIELDS:
            if key in Rules.model_fields or key == "rules.preset":
                raise FarkleError(f"--set {name}: write rules{f'.{key}' * (key in Rules.model_fields)}={text}.")
            choices = [choice for choice in _FIELDS if ("." in choice) == ("." in key)]
            raise FarkleError(f"--set: {format_unknown_name('key', name, choices)}")
        if key in values:
            raise FarkleError(f"--set {key} is given twice. Remove one.")
        try:
            values[key] = parse(key, text)
        except FarkleError as error:
            raise FarkleError(f"--set {assignment}: {error}") from None
    return values


def _parse_value(key: str, text: str) -> Any:
    if text.startswith(("[", "{")):
        # As an item of a block sequence, so that the keys of a pool are not normalized.
        return parse_yaml(f"- {text}".encode(errors="replace"), "value")[0]
    return _parse_items(text) if key in _LIST_KEYS and "," in text else text


def _parse_items(text: str) -> Any:
    return parse_yaml(f"[{text}]".encode(errors="replace"), "value")


def _parse_values(key: str, text: str) -> list[Any]:
    if key not in _LIST_KEYS and not text.startswith(("[", "{")) and (readings := _list_integer_readings(text)):
        return [str(value) for value in _select_reading(_FIELDS[key], readings)]
    values = _parse_items(text) if "," in text else [_parse_value(key, text)]
    if key == "layers" and len(values) > 1 and all(isinstance(value, str) for value in values):
        raise FarkleError(
            f"the commas are ambiguous. Write '[{', '.join(values)}]' for one network, "
            f"or '[{'],['.join(values)}]' for {len(values)} networks of one hidden layer."
        )
    return list(values)


def _list_integer_readings(text: str) -> list[list[int]]:
    """Read a comma before three digits as a separator of values, and then as a separator of thousands."""
    with suppress(FarkleError):
        split, joined = parse_integer_list(text), parse_integer_list(text, lambda _: False)
        return [split] if split == joined else [split, joined]
    return []


def _select_reading(field: FieldInfo, readings: list[list[int]]) -> list[int]:
    """Select the only reading that `field` accepts, or else the only one that consists of powers of two."""
    if len(readings) == 1:
        return readings[0]
    adapter, valid_readings = TypeAdapter[Any](field.rebuild_annotation()), []
    for reading in readings:
        with suppress(ValidationError):
            valid_readings.append([value for value in reading if adapter.validate_python(value) is not None])
    if len(valid_readings) > 1:
        valid_readings = [reading for reading in readings if all(value.bit_count() == 1 for value in reading)]
    if len(valid_readings) != 1:
        split, joined = (", ".join(map(str, reading)) for reading in readings)
        raise FarkleError(f"the commas are ambiguous. Write '{joined}' or '{split}', with a space after each comma.")
    return valid_readings[0]
