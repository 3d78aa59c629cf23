"""The `farkle` command."""

import os
import sys
from collections.abc import Sequence

import typer

from farkle_agents.cli import advise, dataset, evaluate, play, replay, score, solve, sweep, tournament, train
from farkle_env import FarkleError
from farkle_env._utils import print_notice

app = typer.Typer(
    help="Farkle for reinforcement learning: train, evaluate and compare agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("train")(train.run_training)
app.command("sweep")(sweep.run_sweep)
app.command("evaluate")(evaluate.run_evaluation)
app.command("solve")(solve.solve_rules)
app.command("advise")(advise.print_move_values)
app.command("tournament")(tournament.run_tournament)
app.command("play")(play.play_game)
app.command("replay")(replay.replay_games)
app.command("dataset")(dataset.create_dataset)
app.command("score")(score.score_agent)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, then exit: with status 2 for invalid input, and 1 for an I/O or memory error."""
    sys.path.append(os.curdir)  # so that `module:name` finds the user's module; last, so that it shadows nothing
    try:
        app(args=arguments, prog_name="farkle")
    except FarkleError as error:
        print_notice(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        location = f" ({error.filename})" if error.filename else ""
        print_notice(f"error: {error.strerror or error}{location}. Fix the cause, and run the command again.")
        sys.exit(1)
    except MemoryError:
        print_notice("error: out of memory. Run fewer games at a time.")
        sys.exit(1)
