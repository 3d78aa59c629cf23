"""`farkle solve`."""

from typing import Annotated

import typer

from farkle_agents.cli import options
from farkle_agents.cli.output import print_json
from farkle_env import Rules, solver
from farkle_env.agents import resolve_agent

_OPPONENT_HELP = "Solve for the best response to this agent: random, threshold:N, heuristic, max-score or optimal."


def solve_rules(
    rules: options.RulesOption = "lite",
    opponent: Annotated[str | None, typer.Option("--opponent", metavar="AGENT", help=_OPPONENT_HELP)] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Compute and cache the optimal values of the two-player and the solo game."""
    game_rules = options.parse_rules(rules)
    if opponent is not None:
        _print_best_response(game_rules, opponent, as_json)
        return
    for players in (2, 1):
        solver.check_solvable(game_rules, players)
    values = {
        "first_player_win_share": solver.solve(game_rules, 2).opening_value,
        "solo_expected_score": solver.solve(game_rules, 1).opening_value,
        "best_turn_points": solver.compute_best_turn_points(game_rules),
        "long_run_points_per_turn": solver.solve_long_run(game_rules).points_per_turn,
    }
    if as_json:
        print_json({"rules": game_rules.to_spec(), **values})
        return
    print(f"Optimal play under rules {game_rules}")
    print(f"First player's win rate (a tie counts half): {values['first_player_win_share']:.6f}")
    print(f"Expected score of {game_rules.solo_rounds:,} solo rounds: {values['solo_expected_score']:,.4f}")
    print(f"Expected points of a single turn: {values['best_turn_points']:,.4f}")
    print(f"Long-run points per turn, with farkle penalties: {values['long_run_points_per_turn']:,.4f}")


def _print_best_response(rules: Rules, opponent: str, as_json: bool) -> None:
    agent = resolve_agent(opponent)
    first, second = solver.solve(rules, opponent=agent).opening_values_by_seat
    mean = (first + second) / 2
    if as_json:
        print_json(
            {"rules": rules.to_spec(), "opponent": agent.name, "win_share": mean, "win_share_by_seat": [first, second]}
        )
        return
    print(f"Best response to {agent.name} under rules {rules}")
    print(f"Win rate from the first seat (a tie counts half): {first:.6f}")
    print(f"Win rate from the second seat: {second:.6f}")
    print(f"Win rate with rotating seats: {mean:.6f}")
