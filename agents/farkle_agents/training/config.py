"""The typed config of a training run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from farkle_agents.models.model_file import Activation
from farkle_env import PRESETS, FarkleError, Rules, load_rules
from farkle_env._utils import (
    ParsedInteger,
    Settings,
    build_unique_dict,
    create_choice_validator,
    expand_user_path,
    format_unknown_name,
    normalize_name,
    read_yaml,
    validate_format_version,
)
from farkle_env.agents import AgentSpec
from farkle_env.core import MAX_PLAYERS

CONFIG_FORMAT = 4
"""Format 2 adds opponent pools, format 3 `activation`, `warm_start` and `device`, and format 4 the keys of
`_FORMAT_3_BEHAVIOR`."""
_FORMAT_3_BEHAVIOR = {"start_states": "opening", "optimizer": "adam", "control_variate": False, "smooth_critic": False}
SELF = "self"
"""The opponent that is the learner itself, which then also trains on that seat's decisions."""
MAX_ROLLOUT_SIZE = 2**23

Fraction = Annotated[float, Field(ge=0, le=1)]


def _coerce_list(value: Any) -> Any:
    """Convert a string or a mapping to a list of one item, and `none` to an empty list."""
    if isinstance(value, str):
        if not value.strip():
            raise FarkleError("has no value. Specify a list, which may be [].")
        return [] if value.strip().lower() == "none" else [value]
    return [value] if isinstance(value, Mapping) else value


def _validate_pool(weights: dict[str, float]) -> dict[str, float]:
    # YAML reads `[a: 3, b: 1]` and `- search: 500` as mappings of one key, which are never what was intended.
    if len(weights) < 2 or not any(weights.values()):
        raise FarkleError(
            f"expected two or more agents and a weight above 0, got {weights}. Write a pool as "
            "{max-score: 3, heuristic: 1}, and a single agent without a space, as in threshold:300."
        )
    return dict(sorted(weights.items()))  # sampling depends on the order, which a config comparison ignores


def _coerce_optional_name(value: Any) -> Any:
    """Convert a path to text, and YAML's spellings of null to None."""
    if isinstance(value, str):
        return None if value.strip().lower() in ("none", "null", "~") else value.strip()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _select_rollout_steps(fields: dict[str, Any]) -> int:
    """Return 8, or 16 or 32 if that is needed for `batch_size` to divide the rollout size."""
    return next((steps for steps in (8, 16, 32) if fields["games"] * steps % fields["batch_size"] == 0), 8)


type _List[Item] = Annotated[tuple[Item, ...], BeforeValidator(_coerce_list)]
type _Encoding = Annotated[Literal["compact", "keeps"], create_choice_validator("action encoding", "compact", "keeps")]
type _Pool = Annotated[dict[str, Annotated[float, Field(ge=0)]], AfterValidator(_validate_pool)]
type _Opponent = Annotated[
    Annotated[str, Tag("name")] | Annotated[_Pool, Tag("pool")],
    Discriminator(lambda value: "pool" if isinstance(value, Mapping) else "name"),
]
type _Activation = Annotated[Activation, create_choice_validator("activation", *get_args(Activation))]
type _Device = Annotated[Literal["cpu", "cuda", "auto"], create_choice_validator("device", "cpu", "cuda", "auto")]
type _StartStates = Annotated[
    Literal["random", "opening"], create_choice_validator("start_states", "random", "opening")
]
type _Optimizer = Annotated[
    Literal["auto", "muon", "adam"], create_choice_validator("optimizer", "auto", "muon", "adam")
]
type _ModelName = Annotated[Annotated[str, Field(min_length=1)] | None, BeforeValidator(_coerce_optional_name)]
type _LayerSize = Annotated[ParsedInteger, Field(ge=1, le=2_048)]


class TrainConfig(Settings):
    """The settings of a training run. Each attribute is a keyword argument and a key of a config file.

    Attributes:
        rules: The game's rules, as anything that `load_rules` accepts.
        opponents: For each other seat, an agent name, or a dict of agent names and weights from which each game
            samples one. An empty list selects solo play, and `["self"]` trains on both seats of a two-player game.
        start_states: Where training episodes start: at `random` scores, mostly in the endgame, or at the `opening`.
        actions: The action encoding.
        seed: The seed of the initial weights, the dice and the evaluations.
        steps: The number of environment steps, which is rounded up to whole rollouts.
        games: The number of parallel environments.
        batch_size: The minibatch size, which must divide `games * rollout_steps`.
        rollout_steps: The steps of each environment in one rollout.
        epochs: The number of passes over each rollout.
        layers: The hidden layer sizes of the actor and of the critic.
        activation: The activation of the hidden layers.
        smooth_critic: Whether the critic uses SiLU instead, and with opponents a sigmoid output.
        warm_start: The model to initialize the weights from: a model file, a run directory or `ppo`.
        optimizer: `muon` for the hidden layers and Adam for the rest, `adam` for all, or `auto`.
        control_variate: Whether the critic learns to subtract the noise of the next roll from its targets.
        learning_rate: The initial learning rate, which decays linearly to 0.
        entropy: The initial entropy coefficient, which decays linearly to 0.
        gamma: The discount factor.
        gae_lambda: The lambda of generalized advantage estimation.
        clip_range: PPO's clipping parameter.
        value_weight: The coefficient of the value loss.
        max_grad_norm: The threshold for gradient clipping.
        threads: The number of torch threads. The trained model depends on it.
        device: Where the networks train: `cpu`, `cuda`, or `auto` to select by the network's size.
        self_play: The probability that an opponent seat is played by a snapshot of the learner.
        self_play_copies: How many of the latest checkpoints are used as snapshots.
        checkpoint_every: The steps between checkpoints, which are rounded up to whole rollouts.
        curve_games: The evaluation games at each checkpoint.
        evaluation_games: The games against each baseline in the final evaluation, or 0 to skip it.
        exact: Whether evaluations use the exact solution, if the game has one.
    """

    rules: Annotated[Rules, BeforeValidator(load_rules)] = Field(default_factory=load_rules)
    opponents: Annotated[_List[_Opponent], Field(max_length=MAX_PLAYERS - 1)] = (SELF,)
    start_states: _StartStates = "random"
    actions: _Encoding = "compact"
    seed: Annotated[ParsedInteger, Field(ge=0)] = 0
    steps: Annotated[ParsedInteger, Field(ge=1, le=10**13)] = 10_000_000

    games: Annotated[ParsedInteger, Field(ge=1, le=262_144)] = 1_024
    batch_size: Annotated[ParsedInteger, Field(ge=2, le=262_144)] = 1_024
    rollout_steps: Annotated[ParsedInteger, Field(ge=2, le=65_536)] = Field(default_factory=_select_rollout_steps)
    epochs: Annotated[ParsedInteger, Field(ge=1, le=100)] = 1
    layers: Annotated[_List[_LayerSize], Field(min_length=1, max_length=8)] = (64, 64)
    activation: _Activation = "relu"
    smooth_critic: bool = True
    warm_start: _ModelName = None
    optimizer: _Optimizer = "auto"
    control_variate: bool = True
    learning_rate: Annotated[float, Field(gt=0, le=0.1)] = 3e-3
    entropy: Fraction = 0.12
    gamma: Fraction = 1.0
    gae_lambda: Fraction = 0.3
    clip_range: Annotated[float, Field(gt=0, le=1)] = 0.2
    value_weight: Annotated[float, Field(gt=0, le=1_000)] = 0.5
    max_grad_norm: Annotated[float, Field(gt=0)] = 0.5
    threads: Annotated[ParsedInteger, Field(ge=1, le=256)] = 1
    device: _Device = "cpu"

    self_play: Fraction = 0.0
    self_play_copies: Annotated[ParsedInteger, Field(ge=1, le=100)] = 2

    checkpoint_every: Annotated[ParsedInteger, Field(ge=1)] = 1_000_000
    curve_games: Annotated[ParsedInteger, Field(ge=0, le=10**7)] = 1_000
    evaluation_games: Annotated[ParsedInteger, Field(ge=0, le=10**8)] = 10_000
    exact: bool = True

    @classmethod
    def _preprocess_fields(cls, values: dict[str, Any]) -> dict[str, Any]:
        version = values.pop("format", CONFIG_FORMAT)
        validate_format_version("the config", version, CONFIG_FORMAT)
        if int(version) < CONFIG_FORMAT:
            return {"opponents": ["max-score"], **_FORMAT_3_BEHAVIOR, **values}
        return {"opponents": ["max-score"], **values} if "self_play" in values else values  # snapshots need a seat

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.rollout_size > MAX_ROLLOUT_SIZE:
            raise FarkleError(f"games * rollout_steps is {self.rollout_size:,}, and the limit is {MAX_ROLLOUT_SIZE:,}.")
        if self.rollout_size % self.batch_size:
            raise FarkleError(f"batch_size={self.batch_size} must divide games * rollout_steps={self.rollout_size:,}.")
        if self.self_play and not self.opponents:
            raise FarkleError(f"self_play={self.self_play} needs at least one opponent, but opponents is empty.")
        if self.self_play and self.plays_both_seats:
            raise FarkleError(f"self_play={self.self_play} adds snapshots to other opponents than self. Set opponents.")
        if self.plays_both_seats and self.start_states == "opening":
            raise FarkleError(
                "start_states=opening needs other opponents than self, such as [max-score]: two untrained players "
                "rarely reach the target, so training would get no reward."
            )
        if any(normalize_name(name) == SELF for weights in self.opponent_weights for name in weights):
            raise FarkleError(f"self must be the only opponent, not one of {list(self.opponents)}. Use self_play.")
        return self

    @property
    def players(self) -> int:
        """The player count, including the learner."""
        return len(self.opponents) + 1

    @property
    def uses_muon(self) -> bool:
        """Whether the optimizer is Muon. In solo play it can drive the policy to always bank, so `auto` is Adam."""
        return self.optimizer == "muon" or (self.optimizer == "auto" and self.players > 1)

    @property
    def plays_both_seats(self) -> bool:
        """Whether the only opponent is `SELF`."""
        return [normalize_name(name) for name in self.opponents] == [SELF]

    @property
    def opponent_weights(self) -> list[dict[str, float]]:
        """The agent names of each opponent seat, with their unnormalized weights. `SELF` is not an agent."""
        if self.plays_both_seats:
            return []
        return [{opponent: 1.0} if isinstance(opponent, str) else opponent for opponent in self.opponents]

    @property
    def rollout_size(self) -> int:
        """The steps of all environments in one rollout."""
        return self.games * self.rollout_steps

    @property
    def checkpoint_interval(self) -> int:
        """The steps between checkpoints: `checkpoint_every`, rounded up to whole rollouts."""
        return -(-self.checkpoint_every // self.rollout_size) * self.rollout_size

    def apply_overrides(self, values: Mapping[str, Any]) -> Self:
        """Return a validated copy with other values, or raise `FarkleError`.

        Args:
            values: The new value of each field. A key such as `rules.target` replaces one field of the rules.
        """
        fields, rule_fields = {name: value for name, value in self if name in self.model_fields_set}, dict[str, Any]()
        for key, value in build_unique_dict(values.items(), normalize_name).items():
            is_rule = key.startswith("rules.")
            name, valid_names = key.removeprefix("rules."), (Rules if is_rule else type(self)).model_fields
            if name not in valid_names:
                raise FarkleError(f"options: {'rules: ' * is_rule}{format_unknown_name('key', name, valid_names)}")
            (rule_fields if is_rule else fields)[name] = value
        if rule_fields:
            fields["rules"] = dict(load_rules(fields.get("rules", self.rules))) | rule_fields
        return self.parse(fields, "options") if values else self

    def list_changes(self, stored: TrainConfig, strict: bool = False) -> list[str]:
        """Describe each difference from `stored` that prevents resuming a run or, if `strict`, every difference."""
        return [
            f"{name} was {getattr(stored, name)} and is {value}"
            for name, value in self
            if value != getattr(stored, name)
            and (strict or not (name == "device" or (name == "steps" and value > stored.steps)))
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the format version and all fields, as JSON data."""
        return {"format": CONFIG_FORMAT, **self.model_dump(mode="json", exclude={"rules"}), "rules": dict(self.rules)}

    def to_yaml(self) -> str:
        """Return all fields as YAML that `read_config` reads back."""
        return yaml.safe_dump(self.to_dict(), sort_keys=False)


type ConfigLike = TrainConfig | Mapping[str, Any] | str | os.PathLike[str]


def load_config(config: ConfigLike | None) -> TrainConfig:
    """Convert a dict of fields, the path of a YAML file, or None for the defaults, or raise `FarkleError`."""
    if isinstance(config, str | os.PathLike):
        return read_config(expand_user_path(config))
    return TrainConfig.parse({} if config is None else config, "config")


def read_config(path: Path, trusted: bool = False) -> TrainConfig:
    """Read a config file.

    Args:
        path: The YAML file. A rules file that it names is looked up in the same directory first.
        trusted: Whether `opponents` may name Python agents, whose code training would run.

    Returns:
        The config, with defaults for the keys that the file omits.

    Raises:
        FarkleError: If the file is unreadable or invalid, or names a Python agent and is not `trusted`.
    """
    values = read_yaml(path)
    rules = values.get("rules")
    if isinstance(rules, str) and rules.strip().lower() not in PRESETS:
        sibling_path = expand_user_path(path.parent / rules)
        values["rules"] = sibling_path if sibling_path.is_file() else rules
    config = TrainConfig.parse(values, str(path))
    python_names = [name for pool in config.opponent_weights for name in pool if AgentSpec.parse(name).is_python]
    if python_names and not trusted:
        raise FarkleError(
            f"{path} names Python code as an opponent, and a config never runs code. "
            f"If you trust it, pass --opponent {python_names[0]} on the command line."
        )
    return config
