"""JSON conversion of the result dataclasses. A field's name is its stored key, unless the field has an alias."""

import functools
import json
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter

from farkle_env import Rules
from farkle_env._numba import Array

_AS_LIST = PlainSerializer(np.ndarray.tolist)
type FloatArray = Annotated[Array, PlainValidator(lambda values: np.array(values, float)), _AS_LIST]
type IntegerArray = Annotated[Array, PlainValidator(lambda values: np.array(values, np.int64)), _AS_LIST]
type SerializedRules = Annotated[Rules, PlainSerializer(Rules.to_spec)]
OMIT_NONE = Field(exclude_if=lambda value: value is None)

# A schema is built on first use, which keeps it out of the import time.
_get_adapter: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class Serializable:
    """A base class of dataclasses that convert to and from JSON data."""

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data, as `--json` prints it. An infinite bound becomes None."""
        return dict(json.loads(_get_adapter(type(self)).dump_json(self, by_alias=True)))

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        """Validate stored JSON data. Only the statistics of a chunk are stored in a form that can be read back.

        Raises:
            ValueError: If a key is missing, or a value has the wrong type or shape.
        """
        instance: Self = _get_adapter(cls).validate_python(data)
        return instance
