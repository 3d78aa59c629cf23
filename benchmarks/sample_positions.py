"""The sampling design of `positions-v0`. It prints the task's file, which is fixed and never regenerated."""

import json
from dataclasses import replace

import numpy as np

from farkle_agents.evaluation.benchmark_tasks import EVALUATION_SEED
from farkle_agents.evaluation.match import reset_chunk
from farkle_agents.evaluation.position_task import STRATA
from farkle_agents.evaluation.regret import detect_endgame
from farkle_env import Positions
from farkle_env.core import BANK_BIT, concatenate_games, get_tables
from farkle_env.engine import Engine
from farkle_env.solver import solve

POSITION_COUNT = 500
# An agent's loss in win rate is the total regret in the states that it visits, so the population covers several
# styles of play. Each plays itself, because in a decided game every move has a regret near 0.
POPULATION_AGENTS = ("random", "threshold:300", "threshold:1000", "max-score", "optimal")
GAMES_PER_AGENT = 200


def build_population(seed):
    """Return the unforced decisions of the population's games, with their stratum indices and farkle regrets."""
    solution, batches = solve("lite"), []
    for stream, agent in enumerate(POPULATION_AGENTS, 1):
        engine = Engine("lite", [agent] * 2, GAMES_PER_AGENT, move_callback=lambda each, _: batches.append(each.games))
        reset_chunk(engine, range(GAMES_PER_AGENT), seed, stream=stream)
        engine.advance(engine.all_indices)
    positions = Positions(concatenate_games(batches), solution.rules, 2, get_tables(solution.rules))
    positions = positions.take(np.flatnonzero(positions.action_masks().sum(axis=1) > 1))
    move_values = solution.action_values(positions)
    best_moves, second_moves = np.argsort(-move_values, axis=1, kind="stable")[:, :2].T
    is_banking = (best_moves >= BANK_BIT) != (second_moves >= BANK_BIT)
    strata = np.select([detect_endgame(positions), is_banking], [2, 1], 0)
    after_farkles = [replace(state, dice=(), dice_left=1).after_roll((2,)) for state in positions.states()]
    farkle_values = 1 - solution.values(after_farkles)
    assert (farkle_values <= np.nanmin(move_values, axis=1) + 1e-6).all(), "a farkle must be the worst outcome"
    return positions, strata, (np.nanmax(move_values, axis=1) - farkle_values).clip(min=0)


def sample_indices(positions, strata, farkle_regrets, rng):
    """Sample systematically, in proportion to the farkle regret. The sort order stratifies the sample."""
    order = np.lexsort((positions.games["turn_points"], positions.games["dice_left"], strata))
    cumulative_regrets = np.cumsum(farkle_regrets[order])
    quantiles = (np.arange(POSITION_COUNT) + rng.random()) / POSITION_COUNT
    return order[np.searchsorted(cumulative_regrets, quantiles * cumulative_regrets[-1])]


def main():
    positions, strata, farkle_regrets = build_population(EVALUATION_SEED)
    rng = np.random.default_rng(EVALUATION_SEED)
    for index in rng.permutation(sample_indices(positions, strata, farkle_regrets, rng)):
        row = {
            "stratum": STRATA[strata[index]],
            "farkle_regret": round(farkle_regrets[index], 9),
            "weight": round(farkle_regrets.mean() / farkle_regrets[index], 9),
            "state": positions.state(index).to_dict(),
        }
        print(json.dumps(row, separators=(",", ":")))


if __name__ == "__main__":
    main()
