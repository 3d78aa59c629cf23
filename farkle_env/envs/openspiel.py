"""The OpenSpiel game. Importing this module registers `python_farkle`."""

import functools
from typing import Any

from farkle_env._utils import FarkleError, create_missing_extra_error, validate_integer
from farkle_env.core import ACTION_COUNTS, MAX_PLAYERS, ROLLS
from farkle_env.core.dice import NO_ROLL, ROLL_INDEX
from farkle_env.core.game import MAX_POINTS
from farkle_env.core.state import State

try:
    import pyspiel
    from open_spiel.python.observation import IIGObserverForPublicInfoGame
except ImportError as error:
    raise ImportError(str(create_missing_extra_error(__name__, "openspiel"))) from error

_DEFAULT_PARAMETERS: dict[str, Any] = {"rules": "lite", "players": 2}
_MAX_DECISIONS_PER_TURN = 100
"""OpenSpiel requires a maximum game length. Hot dice make a turn unbounded, so this is a practical bound."""


def _create_game_type(is_solo: bool = False) -> Any:
    return pyspiel.GameType(
        short_name="python_farkle",
        long_name="Python Farkle",
        dynamics=pyspiel.GameType.Dynamics.SEQUENTIAL,
        chance_mode=pyspiel.GameType.ChanceMode.EXPLICIT_STOCHASTIC,
        information=pyspiel.GameType.Information.PERFECT_INFORMATION,
        utility=pyspiel.GameType.Utility.GENERAL_SUM if is_solo else pyspiel.GameType.Utility.ZERO_SUM,
        reward_model=pyspiel.GameType.RewardModel.TERMINAL,
        max_num_players=MAX_PLAYERS,
        min_num_players=1,
        provides_information_state_string=True,
        provides_information_state_tensor=False,
        provides_observation_string=True,
        provides_observation_tensor=True,
        parameter_specification=_DEFAULT_PARAMETERS,
    )


class FarkleGame(pyspiel.Game):  # type: ignore[misc]
    """The game that `pyspiel.load_game("python_farkle", params)` returns.

    A player's action is in the `keeps` encoding, and a chance action identifies a sorted roll. The returns are
    zero-sum: 1 for a sole winner, and -1 / (players - 1) for a loser. In solo play, the return is the score in points.

    Args:
        params: `rules`, a preset name or a YAML path (default `lite`), and `players`, from 1 to 8 (default 2).

    Raises:
        FarkleError: If a parameter is invalid.
    """

    def __init__(self, params: dict[str, Any] | None = None) -> None:
        params = _DEFAULT_PARAMETERS | (params or {})
        players = validate_integer("players", params["players"], 1, MAX_PLAYERS)
        opening_state = State(scores=(0,) * players, rules=params["rules"])
        rules, is_solo = opening_state.rules, players == 1
        turn_count = rules.solo_rounds if is_solo else (rules.round_limit + 1) * players
        info = pyspiel.GameInfo(
            num_distinct_actions=ACTION_COUNTS["keeps"],
            max_chance_outcomes=NO_ROLL,
            num_players=players,
            min_utility=rules.score_floor if is_solo else -1 / (players - 1),
            max_utility=MAX_POINTS if is_solo else 1,
            utility_sum=None if is_solo else 0,
            max_game_length=turn_count * _MAX_DECISIONS_PER_TURN,
        )
        super().__init__(_create_game_type(is_solo), info, params)
        self._opening_state = opening_state

    def new_initial_state(self) -> FarkleState:
        """Return the chance node before the first roll."""
        return FarkleState(self, self._opening_state)

    def create_state(self, position: State) -> FarkleState:
        """Return the OpenSpiel state for `position`, with an empty history.

        Raises:
            FarkleError: If `position` has other rules or another player count than this game.
        """
        rules, players = self._opening_state.rules, self._opening_state.players
        if (position.rules, position.players) != (rules, players):
            raise FarkleError(f"expected a state of {players} player(s) under {rules}, got {position}.")
        return FarkleState(self, position)

    def make_py_observer(self, iig_obs_type: Any = None, params: dict[str, Any] | None = None) -> Any:
        """Return an observer of the current state or, with perfect recall, of the history."""
        if iig_obs_type and (iig_obs_type.perfect_recall or not iig_obs_type.public_info):
            return IIGObserverForPublicInfoGame(iig_obs_type, params)
        if params:
            raise FarkleError(f"the observer takes no params, got {params}.")
        return _Observer(self._opening_state)


class FarkleState(pyspiel.State):  # type: ignore[misc]
    """A mutable OpenSpiel state.

    Attributes:
        position: The current `farkle_env.State`.
    """

    def __init__(self, game: FarkleGame, position: State) -> None:
        super().__init__(game)
        self.position = position

    def current_player(self) -> int:
        """Return the seat to move, or OpenSpiel's id of a chance node or a terminal state."""
        if self.position.dice:
            return self.position.player
        return int(pyspiel.PlayerId.TERMINAL if self.position.over else pyspiel.PlayerId.CHANCE)

    def chance_outcomes(self) -> list[tuple[int, float]]:
        """Return each (chance action, probability)."""
        return list(_get_chance_outcomes(self.position.dice_left)) if self.position.dice_left else []

    def is_terminal(self) -> bool:
        """Return whether the game is over."""
        return self.position.over

    def returns(self) -> list[float]:
        """Return each seat's utility, which is 0 until the game is over."""
        position, players = self.position, self.position.players
        if not position.over:
            return [0.0] * players
        if players == 1:
            return [float(position.scores[0])]
        return [(players * share - 1) / (players - 1) for share in position.win_shares()]

    def _legal_actions(self, player: int) -> list[int]:
        return list(self.position.action_mask().nonzero()[0].tolist())

    def _apply_action(self, action: int) -> None:
        position = self.position
        if position.dice_left:
            self.position = position.after_roll(ROLLS[validate_integer("action", action, 0, NO_ROLL - 1)])
        else:
            self.position = position.after(position.move_of(action))

    def _action_to_string(self, player: int, action: int) -> str:
        if player == pyspiel.PlayerId.CHANCE:
            return f"roll {' '.join(map(str, ROLLS[action]))}"
        # OpenSpiel also formats the actions of other states, such as those of a history.
        return str(self.position.move_of(action)) if action in self._legal_actions(player) else f"action {action}"

    def __str__(self) -> str:
        return str(self.position)


class _Observer:
    """OpenSpiel's observer protocol, over `State.observation`."""

    def __init__(self, position: State) -> None:
        self.tensor = position.observation()
        self.dict = {"observation": self.tensor}

    def set_from(self, state: FarkleState, player: int) -> None:
        self.tensor[:] = state.position.observation(player)

    def string_from(self, state: FarkleState, player: int) -> str:
        return str(state)


@functools.cache
def _get_chance_outcomes(dice_count: int) -> list[tuple[int, float]]:
    outcomes = State(dice_left=dice_count).outcomes()
    return [(ROLL_INDEX[roll], probability) for roll, probability in outcomes]


pyspiel.register_game(_create_game_type(), FarkleGame)
