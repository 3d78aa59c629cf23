"""The built-in agents, each registered in the entry-point group `farkle.agents`, and loading an agent for a game."""

from collections.abc import Sequence
from typing import Any

from farkle_env import BatchAgent, Rules, load_rules
from farkle_env._utils import validate_integer
from farkle_env.agents import resolve_agent
from farkle_env.core import MAX_PLAYERS, RulesLike

BASELINES = ("builtin:random", "builtin:threshold:300", "builtin:heuristic", "builtin:max-score")


def resolve_rules_and_player_count(
    agents: Sequence[BatchAgent], rules: RulesLike | None, players: int | None
) -> tuple[Rules, int]:
    """Return `rules` and `players`. Each defaults to the first value that an agent has, or else to `lite` and 2."""
    rules = next((agent.rules for agent in agents if agent.rules), "lite") if rules is None else rules
    players = next((agent.players for agent in agents if agent.players), 2) if players is None else players
    return load_rules(rules), validate_integer("players", players, 1, MAX_PLAYERS)


def load(agent: Any, rules: RulesLike | None = None, players: int | None = None) -> BatchAgent:
    """Load an agent by name or path.

    Args:
        agent: A name such as `max-score`, the path of a model or run, `file.py:name`, or anything that `as_agent`
            accepts.
        rules: The rules to validate the agent for. A model's `predict` decodes observations under them.
        players: The player count to validate the agent for.

    Returns:
        The agent.

    Raises:
        FarkleError: If the agent cannot be loaded, or cannot play with `rules` and `players`.
    """
    loaded = resolve_agent(agent)
    if rules is None and players is None:
        return loaded
    from farkle_agents.models.agent import ModelAgent  # every environment imports this module, and few need models

    game_rules, player_count = resolve_rules_and_player_count([loaded], rules, players)
    loaded.check(game_rules, player_count)
    if not isinstance(loaded, ModelAgent):
        return loaded
    return loaded.bind_game(None if rules is None else game_rules, players)
