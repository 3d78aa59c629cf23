import numpy as np
import pytest

from farkle_env import FarkleError, Positions, State
from farkle_env.solver import solve
from helpers import SHORT_RULES, sample_decision_states


@pytest.mark.parametrize(("players", "opponent"), [(1, None), (2, None), (2, "threshold:300")])
def test_observations_have_values_of_their_states(players, opponent):
    solution, states = solve(SHORT_RULES, players, opponent), sample_decision_states(SHORT_RULES, players)
    observations = Positions.of(states).observations()
    for batch in (observations, observations.astype(np.float64), list(observations), observations.tolist()):
        assert solution.values(batch) == pytest.approx(solution.values(states), abs=1e-7)
    assert solution.best_actions(observations).tolist() == solution.best_actions(states).tolist()
    np.testing.assert_allclose(
        solution.action_values(observations, "compact"), solution.action_values(iter(states), "compact"), atol=1e-7
    )


@pytest.mark.parametrize(
    ("scores", "ties", "expected"),
    [
        ((2_100, 500), "shared", 1.0),
        ((500, 2_100), "shared", 0.0),
        ((2_100, 2_100), "shared", 0.5),
        ((2_100, 2_100), "first", np.nan),
        ((500, 0), "shared", np.nan),
    ],
)
def test_observation_without_dice_has_result_or_nan(scores, ties, expected):
    rules = SHORT_RULES | {"ties": ties}
    observations = Positions.of([State(scores=scores, rules=rules)]).observations()
    np.testing.assert_array_equal(solve(rules).values(observations), [expected])
    np.testing.assert_array_equal(solve(rules).action_values(observations)[:, 0], [expected])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda batch: batch - batch.mean(axis=0), "row 0 is not an observation.*not normalized"),
        (lambda batch: batch * np.nan, "row 0 is not an observation"),
        (lambda batch: batch[0], r"shape \(n, 27\)"),
        (lambda batch: {"observation": batch}, "list of State or an array"),
        (lambda batch: State(rules=SHORT_RULES), "list of State or an array"),
    ],
)
def test_invalid_observations_are_rejected(transform, message):
    observations = Positions.of(sample_decision_states(SHORT_RULES)).observations()
    with pytest.raises(FarkleError, match=message):
        solve(SHORT_RULES).values(transform(observations))
