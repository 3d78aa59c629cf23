"""The validated `Rules` model, its presets and `load_rules`."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError

from farkle_env._utils import (
    FarkleError,
    ParsedInteger,
    Settings,
    create_choice_validator,
    expand_user_path,
    format_unknown_name,
    read_yaml,
    validate_choice,
    validate_format_version,
    validate_integer,
)
from farkle_env.core.game import MAX_PLAYERS, POINT_UNIT

RULES_FORMAT = 1
MAX_COMBINATION_POINTS = 50_000
MAX_MULTIPLIER = 20

Points = Annotated[ParsedInteger, Field(multiple_of=POINT_UNIT, ge=0, le=MAX_COMBINATION_POINTS)]
BasePoints = Annotated[ParsedInteger, Field(multiple_of=POINT_UNIT, ge=POINT_UNIT, le=5_000)]
Ending = Literal["finish_round", "immediate", "last_chance"]
TieRule = Literal["shared", "first"]


def _parse_points_or_multiplier(value: Any) -> int | str:
    if match := re.fullmatch(r"[x\N{MULTIPLICATION SIGN}] ?(\d{1,9})", str(value).strip().lower()):
        return f"x{validate_integer('the multiplier', int(match[1]), 1, MAX_MULTIPLIER)}"
    try:
        return TypeAdapter[int](Points).validate_python(value)
    except ValidationError:
        raise FarkleError(
            f"must be points (a multiple of {POINT_UNIT} up to {MAX_COMBINATION_POINTS:,}) or a multiplier such as x2"
        ) from None


PointsOrMultiplier = Annotated[int | str, PlainValidator(_parse_points_or_multiplier)]

_NO_MINIMUM_OR_PENALTY = {"min_bank": 0, "farkle_penalty": 0}
PRESETS: dict[str, dict[str, Any]] = {
    "lite": {},
    "facebook": {"five_alike": "x3", "six_alike": "x4", "ending": "immediate"},
    "basic": {
        **_NO_MINIMUM_OR_PENALTY,
        "four_alike": 0,
        "five_alike": 0,
        "six_alike": 0,
        "straight": 0,
        "three_pairs": 0,
        "ending": "immediate",
    },
    "zilch": {"three_pairs": 1500, "four_and_pair": True, "nothing_to_score": 500, "ending": "last_chance"},
    "boxed": {
        **_NO_MINIMUM_OR_PENALTY,
        "triple_ones": 300,
        "four_alike": 1000,
        "five_alike": 2000,
        "six_alike": 3000,
        "three_pairs": 1500,
        "four_and_pair": True,
        "two_triples": 2500,
        "opening_minimum": 500,
        "ending": "last_chance",
    },
    "kcd": {
        **_NO_MINIMUM_OR_PENALTY,
        "three_pairs": 0,
        "low_straight": 500,
        "high_straight": 750,
        "target": 4000,
        "ending": "immediate",
    },
}


class Rules(Settings):
    """An immutable, hashable variant of Farkle.

    The defaults are the `lite` preset, and `Rules(preset="kcd", target=2000)` overrides the fields of another. All
    points are multiples of 50, up to 50,000 unless stated. A combination with 0 points does not score. The constructor
    raises pydantic's `ValidationError` for an invalid field; `load_rules` raises `FarkleError`.

    Attributes:
        target: The score that triggers the end of a multiplayer game, from 50 to 1,000,000.
        ending: What follows once a player banks up to `target`: `finish_round` completes the round, `immediate` ends
            the game, and `last_chance` gives every other player one more turn.
        ties: `shared` splits the win among equal top scores; `first` awards it to the one that was reached first.
        solo_rounds: The number of turns in a one-player game, from 1 to 10,000.
        min_bank: The minimum turn total that may be banked.
        opening_minimum: The minimum turn total that may be banked while the player's score is 0 or less.
        farkle_penalty: The points deducted for a third consecutive farkle. The count resets then, and after banking.
        score_floor: The minimum score after penalties, from -1,000,000 to 0.
        single_one: The points of a single 1, from 50 to 5,000.
        single_five: The points of a single 5, from 50 to 5,000.
        triple_ones: The points of three 1s, from 50 to 5,000. Other triples score 100 times their face.
        four_alike: The points of four of a kind, or a multiplier of the triple's points, from `x1` to `x20`.
        five_alike: The same for five of a kind.
        six_alike: The same for six of a kind.
        straight: The points of 1-2-3-4-5-6.
        low_straight: The points of 1-2-3-4-5.
        high_straight: The points of 2-3-4-5-6.
        three_pairs: The points of three pairs of different faces.
        four_and_pair: Whether four of a kind and a pair count as three pairs.
        two_triples: The points of two triples as one combination.
        nothing_to_score: The points of a six-dice roll with no other combination, which then counts as hot dice.
    """

    target: Annotated[ParsedInteger, Field(multiple_of=POINT_UNIT, ge=POINT_UNIT, le=1_000_000)] = 10_000
    ending: Annotated[Ending, create_choice_validator("ending", *get_args(Ending))] = "finish_round"
    ties: Annotated[TieRule, create_choice_validator("tie rule", *get_args(TieRule))] = "shared"
    solo_rounds: Annotated[ParsedInteger, Field(ge=1, le=10_000)] = 10
    min_bank: Points = 300
    opening_minimum: Points = 0
    farkle_penalty: Points = 500
    score_floor: Annotated[ParsedInteger, Field(multiple_of=POINT_UNIT, ge=-1_000_000, le=0)] = -2_500

    single_one: BasePoints = 100
    single_five: BasePoints = 50
    triple_ones: BasePoints = 1_000
    four_alike: PointsOrMultiplier = "x2"
    five_alike: PointsOrMultiplier = "x4"
    six_alike: PointsOrMultiplier = "x8"
    straight: Points = 1_500
    low_straight: Points = 0
    high_straight: Points = 0
    three_pairs: Points = 750
    four_and_pair: bool = False
    two_triples: Points = 0
    nothing_to_score: Points = 0

    @classmethod
    def _preprocess_fields(cls, values: dict[str, Any]) -> dict[str, Any]:
        validate_format_version("the rule set", values.pop("format", RULES_FORMAT), RULES_FORMAT)
        return {**PRESETS[validate_choice("preset", values.pop("preset", "lite"), PRESETS)], **values}

    @property
    def round_limit(self) -> int:
        """The number of rounds after which an unfinished game is truncated."""
        return max(1_000, self.target // 10)

    def get_differences(self, other: Rules) -> dict[str, Any]:
        """Return the fields of these rules whose values differ from those of `other`."""
        return {name: value for name, value in self if value != getattr(other, name)}

    def get_effective_fields(self, players: int) -> dict[str, Any]:
        """Return the fields that affect a game with `players` players."""
        return self.model_dump(exclude={"target", "ending", "ties"} if players == 1 else {"solo_rounds"})

    def to_spec(self) -> str | dict[str, Any]:
        """Return the shortest input for `load_rules` that gives these rules: a preset name, or a dict of overrides."""
        name, overrides = _find_nearest_preset(self)
        return {"preset": name, **overrides} if overrides else name

    def to_text(self, players: int | None = None) -> str:
        """State these rules in plain English.

        Args:
            players: The number of players, which selects the goal of the game. By default the text has both the
                multiplayer and the solo goal.

        Returns:
            The text, which omits the combinations and rules that are not in force.
        """
        from farkle_env.core.descriptions import describe_rules  # it imports this module

        return describe_rules(self, None if players is None else validate_integer("players", players, 1, MAX_PLAYERS))

    def __repr__(self) -> str:
        return f"load_rules({self.to_spec()!r})"

    def __str__(self) -> str:
        return str(self.to_spec())


type RulesLike = Rules | str | os.PathLike[str] | Mapping[str, Any]


@functools.cache
def _load_preset(name: str) -> Rules:
    return Rules.model_construct(**PRESETS[name])  # without validation, whose schema is slow to build


@functools.lru_cache(maxsize=64)
def _find_nearest_preset(rules: Rules) -> tuple[str, dict[str, Any]]:
    """Return the name of the preset from which `rules` differ in the fewest fields, and those fields."""
    differences = {name: rules.get_differences(_load_preset(name)) for name in PRESETS}
    return min(differences.items(), key=lambda item: len(item[1]))


def load_rules(rules: RulesLike = "lite") -> Rules:
    """Load and validate a variant of Farkle.

    Args:
        rules: A name in `PRESETS` (case-insensitive), the path of a YAML file, a dict or a `Rules`. A file or dict
            contains fields of `Rules`, which override the preset named by its key `preset` (by default `lite`).

    Returns:
        The rules. A `Rules` argument is returned unchanged.

    Raises:
        FarkleError: If the preset is unknown, the file is unreadable, or a key or value is invalid.
    """
    if isinstance(rules, Rules):
        return rules
    if isinstance(rules, str) and rules.strip().lower() in PRESETS:
        return _load_preset(rules.strip().lower())
    if isinstance(rules, Mapping):
        return Rules.parse(rules, "rules")
    if not isinstance(rules, str | os.PathLike):
        raise FarkleError(f"rules must be a preset, a path, a dict or Rules, not {type(rules).__name__}.")
    path = expand_user_path(rules)
    if not (path.suffix or (rules and path.exists())):
        raise FarkleError(f"{format_unknown_name('preset', rules, PRESETS)} Or pass the path of a YAML file.")
    return Rules.parse(read_yaml(path), str(path))


def load_stored_rules(rules: object) -> Rules:
    """Load the rules of a stored state or record: a preset name or a dict of fields, never a path to read."""
    return load_rules(rules if isinstance(rules, Mapping | Rules) else {"preset": rules})
