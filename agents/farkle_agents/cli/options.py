"""Option declarations and parsers that several commands share."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from farkle_env import PRESETS, FarkleError, Rules, load_rules
from farkle_env._utils import coerce_integer, expand_user_path, parse_integer_list, parse_json


def _parse_integer(text: str | int) -> int:
    try:
        return int(coerce_integer(text))
    except FarkleError as error:
        raise typer.BadParameter(f"{error}.") from None


def declare_integer(name: str, help: str) -> Any:
    """Declare an integer option that also accepts forms such as `10,000` and `1e4`."""
    return typer.Option(name, parser=_parse_integer, metavar="N", help=help)


def declare_path(name: str, help: str) -> Any:
    """Declare a path option with `~` expanded, which the shell omits in `--option=~/name`."""
    return typer.Option(name, parser=expand_user_path, metavar="PATH", help=help)


def declare_agents(name: str, help: str) -> Any:
    """Declare a repeatable option whose values are agent specs."""
    return typer.Option(name, metavar="AGENT", help=help)


def declare_exact(help: str) -> Any:
    """Declare `--exact/--no-exact`, where `help` states what the solver's values are used for."""
    return typer.Option("--exact/--no-exact", help=f"{help} Needs 1 or 2 players; the first use runs the solver.")


def parse_list(option: str, text: str, is_complete: Callable[[int], bool] = lambda _: True) -> list[int]:
    """Call `parse_integer_list`, and name `option` in its error message."""
    try:
        return parse_integer_list(text, is_complete)
    except FarkleError as error:
        raise FarkleError(f"{option}: {error}.") from None


def parse_rules(text: str) -> Rules:
    """Parse the value of `--rules`: a preset name, a YAML path or a JSON object."""
    try:
        spec = parse_json(text) if text.lstrip().startswith("{") else text
    except FarkleError as error:
        raise FarkleError(f"--rules: {error}") from None
    return load_rules(spec)


def parse_optional_rules(text: str | None) -> Rules | None:
    """Call `parse_rules`, unless the option was omitted."""
    return None if text is None else parse_rules(text)


AGENT_HELP = (
    "A built-in agent (random, threshold:N, heuristic, max-score, search, optimal, best-response:NAME, ppo), "
    "a model file, a run directory, or file.py:name."
)
ACTIONS_HELP = "The action encoding: keeps (128 actions) or compact (7)."
RULES_HELP = f"A preset ({', '.join(PRESETS)}), a YAML file or a JSON object."
AgentArgument = Annotated[str, typer.Argument(metavar="AGENT", help=AGENT_HELP)]
RulesOption = Annotated[str, typer.Option("--rules", help=RULES_HELP)]
ModelRulesOption = Annotated[str | None, typer.Option("--rules", help=f"{RULES_HELP} Default: the model's, or lite.")]
PlayersOption = Annotated[
    int | None, declare_integer("--players", "Number of players; 1 is solo play. Default: the model's, or 2.")
]
SeedOption = Annotated[int, declare_integer("--seed", "Random seed.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
ExactOption = Annotated[
    bool, declare_exact("Use the optimal values to measure regret, and as a control variate for the win rate.")
]
