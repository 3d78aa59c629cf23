"""The base class of validated settings, and a YAML reader for hand-written files."""

import re
import reprlib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from farkle_env._utils.errors import FarkleError, format_unknown_name, validate_choice
from farkle_env._utils.parsing import build_unique_dict, coerce_integer, parse_integer_list

MAX_FILE_BYTES = 65_536
MAX_NESTING_DEPTH = 8
_NUMERIC_COMMA = re.compile(r"(?<=\d),\d{3}(?!\w)")

ParsedInteger = Annotated[int, BeforeValidator(coerce_integer)]


def create_choice_validator(kind: str, *names: str) -> BeforeValidator:
    """Return a case-insensitive validator for `names`, which also accepts hyphens or spaces for underscores."""
    return BeforeValidator(lambda value: validate_choice(kind, normalize_name(value), names))


def normalize_name(name: object) -> str:
    """Return `name` in lowercase, with underscores for hyphens and spaces."""
    return re.sub(r"[-\s]+", "_", str(name).strip().lower())


class Settings(BaseModel):
    """An immutable pydantic model with case-insensitive keys. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def _preprocess_fields(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        values = cls._preprocess_fields(build_unique_dict(data.items(), normalize_name))
        for key in values:
            if key not in cls.model_fields:
                raise FarkleError(format_unknown_name("key", key, cls.model_fields))
        return values

    @classmethod
    def parse(cls, values: Any, source: str) -> Self:
        """Validate `values`, or raise a one-line error that names `source` and the field."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            detail = error.errors()[0]
            field = ".".join(map(str, detail["loc"]))
            if detail["type"] == "value_error":
                cause = str(detail["ctx"]["error"]).removeprefix(f"{field}: ")
            else:
                cause = f"{detail['msg'].replace('Input should', 'must')}, not {reprlib.repr(detail['input'])}"
            raise FarkleError(": ".join(filter(None, (source, field, cause)))) from None


class _TextLoader(yaml.BaseLoader):
    """Loads every scalar as a string, since YAML 1.1 parses `0300` as octal and does not parse `3e-4`."""

    def peek(self, index: int = 0) -> str:
        """Classify a character for the scanner. Scalars keep their original characters."""
        character: str = super().peek(index)
        if character == "\t" or unicodedata.category(character) == "Zs":
            return " "  # text pasted from a web page has no-break spaces
        if character == "," and _NUMERIC_COMMA.match(self.buffer, self.pointer + index):
            return "_"  # a possible thousands separator does not end a scalar in [] or {}
        return character

    def construct_sequence(self, node: Any, deep: bool = False) -> list[Any]:
        items: list[Any] = []
        for child in node.value:
            item = self.construct_object(child, deep=True)
            is_unquoted = isinstance(child, yaml.ScalarNode) and not child.style
            if not (node.flow_style and is_unquoted and re.fullmatch(r"\d+(,\d{3})+", item)):
                items.append(item)
            elif ambiguous := re.search(r"(?<!\d)([1-9]),([1-9]\d\d)", item):
                raise FarkleError(
                    f"{ambiguous[0]} in the list on line {child.start_mark.line + 1} is ambiguous. Write "
                    f"{ambiguous[1]}{ambiguous[2]} for one item, or {ambiguous[1]}, {ambiguous[2]} for two."
                )
            else:
                items.extend(map(str, parse_integer_list(item)))
        return items

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return build_unique_dict(self.construct_pairs(node, deep=True))


def _validate_structure(content: bytes) -> None:
    if len(content) > MAX_FILE_BYTES:
        raise FarkleError(f"the file is too large: the limit is {MAX_FILE_BYTES:,} bytes.")
    depth = 0
    for event in yaml.parse(content, _TextLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING_DEPTH:
            raise FarkleError(f"values are nested more than {MAX_NESTING_DEPTH} levels deep.")
        if isinstance(event, yaml.AliasEvent):
            raise FarkleError(f"aliases such as *{event.anchor} are not supported. Replace the alias with its value.")


def parse_yaml(content: bytes, source: object) -> Any:
    """Parse YAML, with normalized top-level keys and every scalar as a string. A `FarkleError` names `source`."""
    try:
        _validate_structure(content)
        values = yaml.load(content, _TextLoader)
        # Nested keys may be paths, which normalization would corrupt.
        return build_unique_dict(values.items(), normalize_name) if isinstance(values, dict) else values
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if re.search(rb"(?m)^ *\t", content) else ""
        raise FarkleError(f"{source}{line}: not valid YAML: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":
            raise FarkleError(f"{source} has the control character U+{error.character:04X}. Remove it.") from None
        raise FarkleError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, OverflowError) as error:
        raise FarkleError(f"{source}: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping with `parse_yaml`.

    Raises:
        FarkleError: If the file is unreadable, empty, too large, invalid YAML or not a mapping.
    """
    try:
        with path.open("rb") as file:
            values = parse_yaml(file.read(MAX_FILE_BYTES + 1), path)
    except OSError as error:
        raise FarkleError(f"cannot read {path}: {error.strerror}.") from None
    if not values:
        raise FarkleError(f"{path} is empty. Add settings to it, or omit the file to use the defaults.")
    if not isinstance(values, dict):
        raise FarkleError(f"{path} must contain lines such as `key: value`, with a space after the colon.")
    return values
