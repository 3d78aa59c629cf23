import hashlib
import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest

from farkle_agents import TextAgent, load
from farkle_agents.evaluation.benchmark_tasks import score_tasks
from farkle_agents.evaluation.position_task import POSITIONS_PATH, load_benchmark_positions
from farkle_agents.evaluation.statistics import estimate_bounded_mean
from farkle_env import FARKLE_MOVE
from farkle_env.solver import solve
from helpers import ROOT


def score_agent(agent):
    return score_tasks(agent, ["positions-v0"])["positions-v0"]


def test_states_are_pinned_unforced_and_stratified():
    digest = hashlib.sha256("\n".join([*POSITIONS_PATH.read_text().splitlines(), ""]).encode()).hexdigest()
    assert digest == "86ef26ca8b8484f9871ad5b438d7fc72153832ee054ed1377765d2658a2bcca5"
    positions = load_benchmark_positions()
    assert Counter(position.stratum for position in positions) == {"keep": 164, "banking": 202, "endgame": 134}
    assert all(len(position.state.moves()) > 1 for position in positions)


def test_score_is_weighted_mean_of_move_regrets(farkle):
    agent, solution, expected = load("heuristic"), solve("lite"), Counter()
    for state, stratum, _, weight in load_benchmark_positions():
        values = solution.move_values(state)
        expected[stratum] += weight * (max(values.values()) - values[agent.choose(state)]) / 500
    result = json.loads(farkle("score", "heuristic", "--task", "positions-v0", "--json")[1])["tasks"]["positions-v0"]
    assert result["by_stratum"] == pytest.approx(dict(expected), abs=1e-7)
    assert result["interval"][0] < result["mean_regret"] == pytest.approx(expected.total(), abs=1e-7)


def test_documented_scores_are_in_order_of_win_rate(farkle):
    page, regrets = (ROOT / "docs/benchmark.md").read_text(), []
    for agent in ("optimal", "ppo", "max-score", "heuristic", "threshold:300", "threshold:1000", "random"):
        value = farkle("score", agent, "--task", "positions-v0")[1].split("mean regret")[1].splitlines()[0].strip()
        assert f"| `{agent}` | {value} |" in page
        regrets.append(score_agent(agent).mean_regret)
    assert all(better < worse for better, worse in itertools.pairwise(regrets))


def test_agent_is_called_once_per_state_with_seeded_generators():
    states = []

    class Agent:
        def choose(self, state, rng):
            states.append(state)
            return (random.choice if rng.random() < 0.5 else min)(state.moves())

    assert score_agent(Agent) == score_agent(Agent)
    assert states == [position.state for position in load_benchmark_positions()] * 2


def test_unusable_replies_have_regret_of_farkle():
    positions, solution = load_benchmark_positions(), solve("lite")
    replies = iter(str(load("optimal").choose(each.state)) if each.stratum != "keep" else "?" for each in positions)
    result = score_agent(TextAgent(lambda prompts: [next(replies) for _ in prompts], retries=0))
    regrets = [
        weight * (solution.value(state) - (1 - solution.value(state.after(FARKLE_MOVE))))
        for state, stratum, _, weight in positions
        if stratum == "keep"
    ]
    assert result.mean_regret == pytest.approx(sum(regrets) / 500, abs=1e-6)
    assert (result.unusable_rate, result.optimal_share) == (164 / 500, 336 / 500)


@pytest.mark.parametrize("outlier_probability", [0.002, 0.005, 0.007, 0.01, 0.03, 0.5, 0.99, 0.995])
@pytest.mark.parametrize("typical_value", [0, 0.01])
def test_interval_covers_mean_under_maximal_skew(outlier_probability, typical_value):
    samples = np.where(np.random.default_rng(0).random((1_000, 500)) < outlier_probability, 1.0, typical_value)
    expected = outlier_probability + (1 - outlier_probability) * typical_value
    intervals = np.array([estimate_bounded_mean(row, 1).interval for row in samples])
    assert np.mean((intervals[:, 0] <= expected) & (expected <= intervals[:, 1])) >= 0.93
    assert np.diff(intervals).mean() < 4.2 * np.sqrt(outlier_probability * (1 - outlier_probability) / 500) + 0.01
