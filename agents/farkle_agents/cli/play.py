"""`farkle play`."""

import functools
import sys
from pathlib import Path
from typing import Annotated

import typer

from farkle_agents.cli import options
from farkle_agents.cli.options import declare_agents, declare_exact, declare_integer, declare_path
from farkle_agents.cli.output import write_files_after
from farkle_agents.evaluation.evaluator import solve_if_feasible
from farkle_agents.games.records import write_records
from farkle_agents.games.terminal import TerminalGame
from farkle_agents.output_paths import validate_output_files
from farkle_agents.players import resolve_rules_and_player_count
from farkle_env import FarkleError
from farkle_env._utils import print_notice, validate_integer
from farkle_env.agents import resolve_agent


def play_game(
    against: Annotated[
        list[str] | None, declare_agents("--against", "An agent or 'human'; repeat for more seats. Default: max-score.")
    ] = None,
    solo: Annotated[bool, typer.Option("--solo", help="Play a fixed number of rounds without opponents.")] = False,
    seat: Annotated[int, declare_integer("--seat", "Your seat; seat 0 moves first.")] = 0,
    seed: Annotated[int | None, declare_integer("--seed", "Random seed, as in env.reset. Default: random.")] = None,
    rules: options.ModelRulesOption = None,
    record_path: Annotated[Path | None, declare_path("--record", "Write the game to this new file.")] = None,
    pause: Annotated[float, typer.Option("--pause", min=0, max=10, help="Seconds between rolls and moves.")] = 0.4,
    exact: Annotated[bool, declare_exact("Use the optimal values for hints and a review of your moves.")] = True,
) -> None:
    """Play a game in the terminal: against agents or humans, or solo."""
    if solo and against:
        raise FarkleError("--solo takes no opponents. Omit --against.")
    validate_output_files({"--record": record_path})
    specs = [] if solo else against or ["builtin:max-score"]
    agents = [None if spec.strip().lower() == "human" else resolve_agent(spec) for spec in specs]
    agents.insert(validate_integer("--seat", seat, 0, len(agents)), None)
    game_rules, players = resolve_rules_and_player_count(
        [agent for agent in agents if agent], options.parse_optional_rules(rules), len(agents)
    )
    get_solution = functools.cache(lambda: solve_if_feasible(game_rules, players) if exact else None)
    seed = None if seed is None else validate_integer("--seed", seed, 0)
    game = TerminalGame(agents, game_rules, seed, get_solution, pause if sys.stdout.isatty() and pause > 0 else 0)

    def write_record(path: Path) -> None:
        write_records(path, [game.record], overwrite=False)
        print_notice(f"Wrote the game to {path}")

    with write_files_after((record_path, write_record)):
        game.play()
        game.print_review()
