"""Parsers for user-supplied integers, integer lists and JSON."""

import json
import re
import reprlib
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from farkle_env._utils.errors import FarkleError, validate_integer

_GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}([,\s'\N{RIGHT SINGLE QUOTATION MARK}])\d{3}(\1\d{3})*(\.0{1,2})?")
_DECIMAL_NUMBER = re.compile(r"[+-]?\d+(_\d+)*(\.\d+)?([eE][+-]?\d{1,2})?")
_MAX_INTEGER_CHARACTERS = 100


def coerce_integer(value: Any) -> Any:
    """Convert text such as `10,000`, `10 000` or `3e7`, or an integral float, to an int.

    Args:
        value: The input. Other types are returned unchanged, for the caller to validate.

    Raises:
        FarkleError: If `value` is a bool, or text that is not exactly one integer.
    """
    if isinstance(value, bool):
        raise FarkleError(f"must be an integer, not the boolean {value}")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    text = value.strip().replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", text):
        raise FarkleError(f"{text} is ambiguous; write thousands as {text.replace('.', '')}")
    if grouped := _GROUPED_INTEGER.fullmatch(text):
        text = text.replace(grouped[1], "")
    if len(text) <= _MAX_INTEGER_CHARACTERS and _DECIMAL_NUMBER.fullmatch(text):
        numerator, denominator = Decimal(text).as_integer_ratio()
        if denominator == 1:
            return numerator
    raise FarkleError(f"must be an integer such as 10000, 10,000 or 1e4, not {reprlib.repr(value)}")


def parse_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Convert `value` with `coerce_integer`, and validate its range.

    Args:
        name: The parameter's name, for error messages.
        value: An integer, or its text.
        minimum: The inclusive lower bound.
        maximum: The inclusive upper bound, if any.

    Raises:
        FarkleError: If `value` is not an integer within the bounds.
    """
    try:
        number = coerce_integer(value)
    except FarkleError as error:
        raise FarkleError(f"{name}: {error}.") from None
    return validate_integer(name, number, minimum, maximum)


def parse_integer_list(text: str, is_complete: Callable[[int], bool] = lambda _: True) -> list[int]:
    """Parse integers that are separated by commas, semicolons or whitespace, and may have thousands separators.

    A group of three digits continues the preceding integer if it has a leading zero (`3,000`), or if that integer
    cannot be an item by itself (`3,500` as a score). Otherwise it starts an item (`950,450`).

    Args:
        text: The list, optionally in brackets.
        is_complete: Whether an integer is a possible item.

    Raises:
        FarkleError: If an item is not an integer.
    """
    items: list[str] = []
    for separator, token in re.findall(r"([,;\s]*)([^,;\s]+)", text.strip().strip("()[]")):
        candidate = items[-1] + separator + token if items else ""
        if _GROUPED_INTEGER.fullmatch(candidate) and (token[0] == "0" or not is_complete(coerce_integer(items[-1]))):
            items[-1] = candidate
        elif re.fullmatch(r"0\d+", token) or len(re.findall("[,;]", separator)) > 1:
            raise FarkleError(f"{reprlib.repr(text)} is ambiguous; write one integer per item, such as 3000,5000")
        else:
            items.append(token)
    return [coerce_integer(item) for item in items or [text]]


def parse_json(text: str | bytes) -> Any:
    """Parse JSON, ignoring a byte-order mark.

    Raises:
        FarkleError: If `text` is not valid JSON, or an object has a duplicate key.
    """
    try:
        if isinstance(text, str):
            return _JSON_DECODER.decode(text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}"))
        return json.loads(text, object_pairs_hook=build_unique_dict)
    except FarkleError:
        raise
    except json.JSONDecodeError as error:
        excerpt = ascii(error.doc[error.pos : error.pos + 20]) if error.doc[error.pos :].strip() else "the end"
        raise FarkleError(f"not valid JSON: {error.msg.removesuffix(' at')} at {excerpt}.") from None
    except UnicodeDecodeError:
        raise FarkleError("not valid JSON: the encoding must be UTF-8.") from None
    except ValueError, RecursionError:
        raise FarkleError("not valid JSON: an integer is too long, or values are nested too deeply.") from None


def build_unique_dict(pairs: Iterable[tuple[Any, Any]], normalize_key: Callable[[Any], str] = str) -> dict[str, Any]:
    """Build a dict with normalized keys from `pairs`. Raise `FarkleError` for a duplicate key."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if (normalized_key := normalize_key(key)) in values:
            raise FarkleError(f"the key {reprlib.repr(key)} is given twice. Remove one.")
        values[normalized_key] = value
    return values


_JSON_DECODER = json.JSONDecoder(object_pairs_hook=build_unique_dict)
"""`json.loads` would create one for each call, which takes longer than parsing a line of a game record."""
