"""The model format: a safetensors file of weights, with a header that records the training conditions."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
import safetensors.numpy
from pydantic import Field

from farkle_agents.models.afterstates import get_feature_count
from farkle_agents.models.conditions import TrainingConditions
from farkle_agents.models.network import ACTIVATIONS, Layer
from farkle_env import FarkleError, Rules
from farkle_env._numba import Array
from farkle_env._utils import Settings, validate_format_version, write_atomically
from farkle_env.core import MAX_PLAYERS

MODEL_FORMAT = 3
"""Format 2 adds `activation`, and format 3 `smooth_critic`. A model is written in the oldest format that holds it."""
MODEL_NAME = "model.safetensors"
MAX_MODEL_BYTES = 512 * 2**20
MAX_HEADER_CHARACTERS = 1_000_000
_HEADER_KEY = "farkle"
_ZIP_SIGNATURE = b"PK\x03\x04"

type Weights = dict[str, Array]
Activation = Literal["relu", "tanh", "elu", "leaky_relu", "silu", "gelu"]
ACTIVATION_CLASS_NAMES: dict[str, str] = dict(zip(get_args(Activation), ACTIVATIONS, strict=True))


class CorruptModelError(FarkleError):
    """A file is corrupt, or is not a Farkle model."""

    @classmethod
    def from_cause(cls, path: Path, cause: str) -> CorruptModelError:
        """Create the error for the file `path`."""
        return cls(f"{path} is corrupt or is not a Farkle model: {cause[:200]}. Use another copy or a checkpoint.")


class ModelHeader(Settings):
    """The metadata of a model file. The field names are stored keys."""

    format: Literal[1, 2, 3] = 1
    rules: Rules
    players: Annotated[int, Field(ge=1, le=MAX_PLAYERS)]
    actions: Literal["keeps", "compact"]
    steps: Annotated[int, Field(ge=0)]
    activation: Activation = "relu"
    smooth_critic: bool = False


@dataclass(frozen=True)
class Model:
    """Two MLPs over afterstate features: `actor` outputs the action's logit, and `critic` the afterstate value.

    Attributes:
        header: The training conditions, the step count and the architecture.
        weights: The float32 parameters, keyed as in `MovePolicy.state_dict()`.
    """

    header: ModelHeader
    weights: Weights

    @property
    def conditions(self) -> TrainingConditions:
        """The training conditions in the header."""
        return TrainingConditions(self.header.rules, self.header.players, self.header.actions)

    def get_hidden_sizes(self, network: str) -> list[int]:
        """Return the hidden layer sizes of the `network` named `actor` or `critic`."""
        return [len(bias) for _, bias in get_layers(self.weights, network)[:-1]]

    def save(self, path: Path | str) -> None:
        """Write the model atomically, as a safetensors file that `farkle_agents.load` reads.

        Args:
            path: The destination, which is replaced if it exists.
        """
        version = 3 if self.header.smooth_critic else 1 if self.header.activation == "relu" else 2
        fields = self.header.model_dump(exclude=set(["activation", "smooth_critic"][version - 1 :]))
        write_tensors(Path(path), self.weights, fields | {"format": version})


def get_layers(weights: Weights, prefix: str) -> list[Layer]:
    """Return the linear layers of the torch `Sequential` named `prefix`, in which they alternate with activations."""
    layers: list[Layer] = []
    while f"{(name := f'{prefix}.{2 * len(layers)}')}.weight" in weights and f"{name}.bias" in weights:
        layers.append((weights[f"{name}.weight"], weights[f"{name}.bias"]))
    return layers


def validate_layers(layers: list[Layer], input_size: int, output_size: int, path: Path) -> None:
    """Raise `CorruptModelError` unless `layers` form a finite float32 MLP with these input and output sizes."""
    for weight, bias in layers:
        if bias.ndim != 1 or not len(bias) or weight.shape != (len(bias), input_size):
            raise CorruptModelError.from_cause(path, "the shapes of its layers do not match")
        if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in (weight, bias)):
            raise CorruptModelError.from_cause(path, "its weights are not finite float32 values")
        input_size = len(bias)
    if not layers or input_size != output_size:
        raise CorruptModelError.from_cause(path, "layers are missing")


def validate_size(path: Path, byte_count: int) -> None:
    """Raise `FarkleError` if `byte_count` exceeds `MAX_MODEL_BYTES`."""
    if byte_count > MAX_MODEL_BYTES:
        raise FarkleError(f"{path} has {math.ceil(byte_count / 2**20):,} MB; the limit is {MAX_MODEL_BYTES // 2**20}.")


def write_tensors(path: Path, tensors: Weights, header: dict[str, Any]) -> None:
    """Write a safetensors file atomically, with `header` as JSON in its metadata."""
    write_atomically(path, safetensors.numpy.save(tensors, {_HEADER_KEY: json.dumps(header)}))


def read_tensors(path: Path, newest_format: int) -> tuple[Weights, dict[str, Any]]:
    """Return the tensors and the header of a file that `write_tensors` wrote."""
    if not path.is_file():
        raise FarkleError(f"there is no file {path}. Check the path.")
    validate_size(path, path.stat().st_size)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get(_HEADER_KEY, "null")[:MAX_HEADER_CHARACTERS])
            tensors = file.get_tensors()
    except (safetensors.SafetensorError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptModelError.from_cause(path, str(error)) from None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise CorruptModelError.from_cause(path, "it has no Farkle header")
    validate_format_version(path, header["format"], newest_format)
    return tensors, header


def is_zip_file(path: Path) -> bool:
    """Return whether `path` starts with the zip signature. Stable-Baselines3 adds no suffix to a name with a dot."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE


def read_model(path: Path) -> Model:
    """Read and validate a model file, or the final model of a run directory."""
    if path.is_dir():
        if not (path / MODEL_NAME).exists():
            raise FarkleError(f"{path} contains no {MODEL_NAME}. Pass the directory of one run, or a model file.")
        path /= MODEL_NAME
    weights, fields = read_tensors(path, MODEL_FORMAT)
    header = ModelHeader.parse(fields, str(path))
    for prefix in ("actor", "critic"):
        validate_layers(get_layers(weights, prefix), get_feature_count(header.players), 1, path)
    return Model(header, weights)
