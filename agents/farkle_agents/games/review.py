"""The regret of individual moves, and text descriptions of rolls and moves."""

import numpy as np

from farkle_agents.evaluation.formatting import format_value
from farkle_agents.evaluation.regret import REGRET_TOLERANCE
from farkle_agents.games.records import Event
from farkle_env import FARKLE_MOVE, Move, State, score
from farkle_env.solver import Solution, run_query


def is_forced(state: State) -> bool:
    """Return whether `state` has exactly one legal move."""
    return len(state.moves()) == 1


def compute_regret(solution: Solution, state: State, move: Move) -> float:
    """Return V*(state) - Q*(state, move), or 0 if that is within the solver's tolerance."""
    regret = float(run_query(solution, state.to_games(), moves=np.array([state.action_of(move)])).regrets[0])
    return regret if regret > REGRET_TOLERANCE else 0.0


def format_regret(solution: Solution, state: State, move: Move) -> str:
    """Return "forced", "optimal", or the regret of `move` in `state` together with the optimal move."""
    if not (regret := compute_regret(solution, state, move)):
        return "forced" if is_forced(state) else "optimal"
    optimal_move = state.move_of(solution.best_actions([state])[0])
    return f"regret {format_value(regret, state.players == 1)}; optimal: {optimal_move}"


def format_dice(dice: tuple[int, ...]) -> str:
    """Return the faces, separated by spaces."""
    return " ".join(map(str, dice))


def format_event(name: str, before: State, event: Event, after: State) -> str:
    """Describe in one line a roll or move of the player `name`, given the states before and after it."""
    seat = before.player
    if isinstance(event, Move) and event is not FARKLE_MOVE:
        points = before.turn_points + score(event.keep, before.rules)
        if event.bank:
            return f"{name}: keep {format_dice(event.keep)} and bank {points:,}, for a score of {after.scores[seat]:,}"
        hot_dice = " (hot dice)" if len(event.keep) == len(before.dice) else ""
        return f"{name}: keep {format_dice(event.keep)} for {points:,} so far, and roll {after.dice_left}{hot_dice}"
    text = f"{name}: no usable reply" if isinstance(event, Move) else f"{name}: roll {format_dice(event)}"
    if not after.dice:
        text += f". Farkle, losing {before.turn_points:,}" if before.turn_points else ". Farkle"
    penalty = before.scores[seat] - after.scores[seat]
    return f"{text}; the third in a row costs {penalty:,}" if penalty else text
