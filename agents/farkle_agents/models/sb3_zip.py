"""Reading the policy out of a Stable-Baselines3 `.zip` without unpickling anything but tensors."""

import base64
import io
import json
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from farkle_agents.models.conditions import (
    ENCODINGS_BY_ACTION_COUNT,
    PLAYERS_BY_OBSERVATION_SHAPE,
    TrainingConditions,
    are_valid_observations,
)
from farkle_agents.models.model_file import CorruptModelError, Weights, get_layers, validate_layers, validate_size
from farkle_agents.models.network import ACTIVATIONS, MASKED_POLICY, Q_POLICY, UNMASKED_POLICY, Layer, Network
from farkle_env import FarkleError, Rules, load_rules
from farkle_env._numba import Array
from farkle_env._utils import create_missing_extra_error
from farkle_env.core import (
    BANK_POINTS_INDEX,
    DICE_COUNT,
    RULES_ATTRIBUTE,
    SCORES_INDEX,
    TURN_POINTS_INDEX,
    create_observation_space,
    get_observation_size,
)

_POLICY_TYPES_BY_MODULE = {
    "sb3_contrib.common.maskable.policies": MASKED_POLICY,
    "stable_baselines3.common.policies": UNMASKED_POLICY,
    "stable_baselines3.dqn.policies": Q_POLICY,
}
_STOCK_WEIGHT = re.compile(
    r"((mlp_extractor\.(policy|value)_net|q_net(_target)?\.q_net)\.\d*[02468]|action_net|value_net)\.(weight|bias)"
)
_SUPPORTED_KEYWORD = re.compile(
    ":type:|:serialized:|activation_fn|net_arch|normalize_images|optimizer_(class|kwargs)|ortho_init"
    "|share_features_extractor"
)
_ACTIVATIONS_BY_CLASS = {f"<class 'torch.nn.modules.activation.{name}'>": name for name in ACTIVATIONS}


def _create_unsupported_error(path: Path, cause: str) -> FarkleError:
    return FarkleError(
        f"{path} cannot be read without running code: {cause}. If you trust it, load it in a Python file, "
        "wrap it with farkle_agents.as_agent, and name that agent as file.py:name."
    )


def _validate_archive(archive: zipfile.ZipFile, path: Path) -> None:
    validate_size(path, sum(member.file_size for member in archive.infolist()))
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise CorruptModelError.from_cause(path, "Stable-Baselines3 does not use its compression method")


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)  # read() would decompress beyond an understated size


def _read_activation(keywords: Any, policy_type: int, path: Path) -> str:
    if unsupported := sorted(key for key in keywords if not _SUPPORTED_KEYWORD.fullmatch(key)):
        raise _create_unsupported_error(path, f"its policy_kwargs have {', '.join(unsupported)}")
    if "activation_fn" not in keywords:
        return "ReLU" if policy_type == Q_POLICY else "Tanh"
    if keywords["activation_fn"] not in _ACTIVATIONS_BY_CLASS:
        raise _create_unsupported_error(path, f"its activation_fn is none of {', '.join(ACTIVATIONS)}")
    return _ACTIVATIONS_BY_CLASS[keywords["activation_fn"]]


def _read_weights(content: bytes, path: Path) -> Weights:
    try:
        import torch
    except ImportError:
        raise create_missing_extra_error(f"Reading {path}", "train") from None
    _validate_archive(zipfile.ZipFile(io.BytesIO(content)), path)  # torch's format is a zip too
    try:
        tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:
        raise _create_unsupported_error(path, "policy.pth is corrupt, or contains more than tensors") from None
    validate_size(path, sum(4 * tensor.numel() for tensor in tensors.values()))
    if unsupported := [name for name in tensors if not _STOCK_WEIGHT.fullmatch(name)]:
        raise _create_unsupported_error(path, f"it has weights that MlpPolicy does not, such as {unsupported[0]}")
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def _get_policy_layers(weights: Weights, policy_type: int) -> list[Layer]:
    if policy_type == Q_POLICY:
        return get_layers(weights, "q_net.q_net")
    return [
        *get_layers(weights, "mlp_extractor.policy_net"),
        (weights["action_net.weight"], weights["action_net.bias"]),
    ]


def _extract_float_arrays(entry: Any, element_count: int) -> list[Array]:
    """Return the float arrays of a given size in a pickled entry, by scanning its opcodes without executing them."""
    if entry is None:
        return []
    dtypes = {np.dtype(dtype).itemsize * element_count: dtype for dtype in ("<f4", "<f8")}
    return [
        np.frombuffer(argument, dtypes[len(argument)]).astype(np.float32)
        for _, argument, _ in pickletools.genops(base64.b64decode(entry[":serialized:"]))
        if isinstance(argument, bytes | bytearray) and len(argument) in dtypes
    ]


def _has_raw_dice_entries(observations: Array) -> bool:
    """Check the entries `count_F` and `dice_N`, which are the same under all rules."""
    counts, one_hot = observations[:, :DICE_COUNT] * DICE_COUNT, observations[:, DICE_COUNT : 2 * DICE_COUNT]
    expected_one_hot = counts.round().sum(axis=1, keepdims=True) == np.arange(1, DICE_COUNT + 1)
    return np.allclose(counts, counts.round(), atol=1e-5) and np.array_equal(one_hot, expected_one_hot)


def _read_bounds(space: Any, players: int) -> Array | None:
    """Return the space's `low` and `high`, or None if no rules give a Farkle environment such bounds."""
    arrays = _extract_float_arrays(space, get_observation_size(players))
    if len(arrays) != 2:
        return None
    low, high = bounds = np.sort(arrays, axis=0)
    expected = create_observation_space(load_rules(), players)
    expected.low[SCORES_INDEX : SCORES_INDEX + players] = low[SCORES_INDEX]
    if _are_tight_bounds(bounds):
        np.copyto(expected.high, high, where=expected.high > 1)  # the bounds on points depend on the rules
    return bounds if np.allclose(bounds, [expected.low, expected.high]) else None


def _are_tight_bounds(bounds: Array | None) -> bool:
    """Distinguish Farkle-v1 from Farkle-v0 and from a rescaled space, whose entries for points share one bound."""
    return bounds is not None and bool(bounds[1, TURN_POINTS_INDEX] < bounds[1, BANK_POINTS_INDEX])


def _read_conditions(data: Any, players: int, actions: str, bounds: Array | None, path: Path) -> TrainingConditions:
    size, space = get_observation_size(players), data["observation_space"]
    arrays = _extract_float_arrays(data.get("_last_obs"), data["n_envs"] * size)
    observations = arrays[0].reshape(-1, size) if arrays else None
    may_be_normalized = data.get("_last_original_obs") is not None  # also with norm_obs=False, and always for DQN
    if may_be_normalized if observations is None else not _has_raw_dice_entries(observations):
        raise _create_unsupported_error(path, "its last observations are transformed (as by VecNormalize) or missing")
    if RULES_ATTRIBUTE in space:
        rules = Rules.parse(space[RULES_ATTRIBUTE], str(path))
        # `set_env` keeps the first environment's space, so the last observations may contradict its rules.
        if observations is None or are_valid_observations(observations, rules, players):
            return TrainingConditions(rules, players, actions)
    if bounds is None:
        raise _create_unsupported_error(path, "a wrapper such as RescaleObservation changed its observation space")
    return TrainingConditions(None, players, actions, bounds, observations)


def read_zip(path: Path) -> tuple[Network, TrainingConditions]:
    """Read the policy network and the training conditions from a MaskablePPO, PPO, A2C or DQN zip.

    Raises:
        FarkleError: If the file is corrupt, or the policy needs code: a custom network or an observation transform.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            _validate_archive(archive, path)
            data = json.loads(_read_member(archive, "data"))
            policy_type = _POLICY_TYPES_BY_MODULE.get(data["policy_class"].get("__module__"))
            if policy_type is None:
                raise _create_unsupported_error(path, "its policy is not the MlpPolicy of MaskablePPO, PPO, A2C or DQN")
            activation = _read_activation(data.get("policy_kwargs") or {}, policy_type, path)
            weights = _read_weights(_read_member(archive, "policy.pth"), path)
        layers = _get_policy_layers(weights, policy_type)
        exploration_rate = float(data["exploration_rate"]) if policy_type == Q_POLICY else 0.0
        input_size, output_size = layers[0][0].shape[1], layers[-1][0].shape[0]
        players, actions = PLAYERS_BY_OBSERVATION_SHAPE.get((input_size,)), ENCODINGS_BY_ACTION_COUNT.get(output_size)
        if players is None or actions is None:
            cause = f"no unwrapped Farkle environment has {input_size} observation entries and {output_size} actions"
            raise _create_unsupported_error(path, cause)
        bounds = _read_bounds(data["observation_space"], players)
        conditions = _read_conditions(data, players, actions, bounds, path)
    except FarkleError:
        raise
    except Exception as error:  # zipfile, zlib, json and pickletools each have their own errors for a corrupt file
        raise CorruptModelError.from_cause(path, f"{type(error).__name__}: {error}") from None
    validate_layers(layers, input_size, output_size, path)
    network = Network(layers, ACTIVATIONS.index(activation), policy_type, exploration_rate, _are_tight_bounds(bounds))
    return network, conditions
