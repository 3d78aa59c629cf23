"""OpenSpiel's MCTS bot as an agent, evaluated against `random` and graded by the exact values."""

from pathlib import Path

import numpy as np
import pyspiel
from open_spiel.python.algorithms import mcts

import farkle_agents
import farkle_env.envs.openspiel  # noqa: F401 - registers python_farkle

RULES = str(Path(__file__).with_name("short_game.yaml"))
SIMULATION_COUNT = 30


class MctsAgent:
    def __init__(self):
        self.game = pyspiel.load_game("python_farkle", {"rules": RULES, "players": 2})

    def choose(self, state, rng):
        if len(moves := state.moves()) == 1:
            return moves[0]
        random_state = np.random.RandomState(rng.integers(2**32))
        evaluator = mcts.RandomRolloutEvaluator(random_state=random_state)
        bot = mcts.MCTSBot(self.game, 1.4, SIMULATION_COUNT, evaluator, random_state=random_state)
        return state.move_of(bot.step(self.game.create_state(state)))


if __name__ == "__main__":
    result = farkle_agents.evaluate(MctsAgent, against=["random"], games=40, seed=1, rules=RULES).results[0]
    low, high = result.adjusted.interval
    print(f"adjusted win rate against random: {result.adjusted.win_share:.3f} [{low:.3f}, {high:.3f}]")
    print(f"regret per game: {result.regret.regret_per_game:.3f}; optimal moves: {result.regret.optimal_share:.1%}")
    if low <= 0.5:
        raise SystemExit(f"expected the lower bound of the win rate to exceed 0.5, got {low:.3f}")
