"""`farkle advise`."""

from typing import Annotated

import typer

from farkle_agents.cli import options
from farkle_agents.cli.options import declare_integer
from farkle_agents.cli.output import print_json, print_table
from farkle_agents.evaluation.formatting import format_value, get_metric_name
from farkle_agents.games.review import compute_regret
from farkle_env import State
from farkle_env.core import POINT_UNIT
from farkle_env.solver import solve


def print_move_values(
    dice: Annotated[str, typer.Option("--dice", help="The current roll, such as 1,1,2,3,4,5.")],
    scores: Annotated[str, typer.Option("--scores", help="Banked points by seat; one score means solo play.")] = "0,0",
    player: Annotated[int, declare_integer("--player", "The seat to move, from 0.")] = 0,
    turn_points: Annotated[int, declare_integer("--turn-points", "Points kept in this turn before this roll.")] = 0,
    farkles: Annotated[str | None, typer.Option("--farkles", help="Consecutive farkles by seat. Default: 0.")] = None,
    round: Annotated[int, declare_integer("--round", "Number of completed rounds.")] = 0,
    rules: options.RulesOption = "lite",
    as_json: options.JsonOption = False,
) -> None:
    """Print the optimal action value (Q*) and the regret of every legal move in a state."""
    state = State(
        options.parse_list("--dice", ",".join(dice) if dice.isdigit() else dice),
        options.parse_list("--scores", scores, is_complete=lambda points: points % POINT_UNIT == 0),
        player,
        turn_points,
        None if farkles is None else options.parse_list("--farkles", farkles),
        round,
        rules=options.parse_rules(rules),
    )
    solution, solo = solve(state.rules, state.players), state.players == 1
    rows = [(move, value, compute_regret(solution, state, move)) for move, value in solution.move_values(state).items()]
    if as_json:
        print_json({"moves": [{**move._asdict(), "value": value, "cost": regret} for move, value, regret in rows]})
    else:
        cells = ([move, *(format_value(value, solo, 1 if solo else 2) for value in values)] for move, *values in rows)
        print_table(["move", get_metric_name(solo, "expected score"), "regret"], cells)
