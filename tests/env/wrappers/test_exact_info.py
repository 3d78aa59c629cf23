import copy

import gymnasium as gym
import numpy as np
import pytest

from farkle_env import Pool, State
from farkle_env.solver import solve
from farkle_env.wrappers import ExactInfo, VectorExactInfo
from helpers import SHORT_RULES, sample_legal_actions


@pytest.mark.parametrize("actions", ["keeps", "compact"])
@pytest.mark.parametrize(("env_id", "rules"), [("Farkle-v0", SHORT_RULES), ("FarkleSolo-v0", "lite")])
def test_exact_info_matches_solver(env_id, rules, actions):
    env, rng = ExactInfo(gym.make(env_id, rules=rules, actions=actions)), np.random.default_rng(0)
    _, info = env.reset(seed=0)
    is_done = False
    while not is_done:
        state, action = env.unwrapped.state, sample_legal_actions(info["action_mask"], rng)
        values = solve(rules, state.players).move_values(state)
        best_value, action_value = max(values.values()), values[state.move_of(action, actions)]
        assert info["action_values"][[info["optimal_action"], action]] == pytest.approx(
            [best_value, action_value], abs=1e-6
        )
        _, _, is_done, _, info = env.step(action)
        assert info["regret"] == pytest.approx(best_value - action_value, abs=1e-6)
    state = env.unwrapped.state
    assert info["action_values"][0] == (state.win_shares()[info["seat"]] if state.players > 1 else state.scores[0])
    assert "regret" not in env.unwrapped.reset()[1]


class ShiftAction(gym.Wrapper):
    """Changes actions without being an `ActionWrapper`."""

    def step(self, action):
        return self.env.step((action + 1) % 7)


@pytest.mark.parametrize("wrap", [ShiftAction, lambda env: gym.wrappers.StickyAction(env, 0.5), gym.wrappers.Autoreset])
@pytest.mark.filterwarnings("ignore:An illegal action")
def test_regret_is_independent_of_wrapper_order(wrap):
    def collect_regrets(env):
        rng, regrets = np.random.default_rng(0), []
        _, info = env.reset(seed=0)
        for _ in range(60):
            *_, terminated, _, info = env.step(sample_legal_actions(info["action_mask"], rng))
            regrets.append(info["regret"])
            if terminated and wrap is not gym.wrappers.Autoreset:
                _, info = env.reset()
        return regrets

    env = gym.make("Farkle-v0", rules=SHORT_RULES, actions="compact")
    expected = collect_regrets(wrap(ExactInfo(copy.deepcopy(env))))
    assert collect_regrets(ExactInfo(wrap(env))) == expected and sum(expected) > 0


@pytest.mark.filterwarnings("ignore:An illegal action")
def test_vector_regret_uses_executed_actions():
    env, reference = (gym.make_vec("Farkle-v0", 16, rules=SHORT_RULES, actions="compact") for _ in range(2))
    env, reference = VectorExactInfo(gym.wrappers.vector.TransformAction(env, np.ones_like)), VectorExactInfo(reference)
    actions = env.reset(seed=0)[1]["optimal_action"]
    reference.reset(seed=0)
    expected = reference.step(np.ones(16, int))[4]["regret"]
    assert env.step(actions)[4]["regret"].tolist() == expected.tolist() and expected.any()


def test_exact_info_from_spec_tracks_unwrapped_steps():
    env = gym.make(ExactInfo(gym.make("Farkle-v0", rules=SHORT_RULES)).spec)
    assert [wrapper.name for wrapper in env.spec.additional_wrappers] == ["ExactInfo"]
    env.reset(seed=0)
    env.unwrapped.step(env.unwrapped.state.moves()[0])
    values = solve(SHORT_RULES).move_values(env.unwrapped.state)
    regret = env.step(min(values, key=values.get))[4]["regret"]
    assert regret == pytest.approx(max(values.values()) - min(values.values()), abs=1e-6) and regret > 0


def test_illegal_action_has_regret_of_farkle():
    env, state = ExactInfo(gym.make("Farkle-v0", rules=SHORT_RULES)), State((1, 2), turn_points=500, rules=SHORT_RULES)
    env.reset(options={"state": state})
    with pytest.warns(UserWarning):
        regret = env.step(0)[4]["regret"]
    afterstate = State(player=1, farkles=(1, 0), rules=SHORT_RULES)
    assert regret == pytest.approx(solve(SHORT_RULES).value(state) - (1 - solve(SHORT_RULES).value(afterstate)))


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_optimal_action_has_zero_regret(mode):
    env = VectorExactInfo(gym.make_vec("Farkle-v0", 64, rules=SHORT_RULES, actions="compact", autoreset_mode=mode))
    _, info = env.reset(seed=0)
    is_random, rng, regrets = np.arange(64) < 8, np.random.default_rng(0), np.zeros(64)
    for _ in range(60):
        *_, info = env.step(np.where(is_random, sample_legal_actions(info["action_mask"], rng), info["optimal_action"]))
        regrets += info["regret"]
    assert ((regrets > 1e-6) == is_random).all()


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("Farkle-v0", {"opponents": ["threshold:300"]}),
        ("Farkle-v1", {"rules": {"target": 2_000}}),
        ("Farkle-v1", {"opponents": ["threshold:300"], "start_states": "random"}),
        ("Farkle-v1", {"opponents": ["optimal"]}),
        ("FarkleSolo-v0", {"rules": "lite", "actions": "compact"}),
    ],
)
def test_q_values_match_simulated_returns(env_id, options):
    """Each episode takes one random action, at step 0, 1 or 2, and is greedy in `q_values` otherwise."""
    env_count, rng = 3_000, np.random.default_rng(0)
    env = VectorExactInfo(gym.make_vec(env_id, env_count, **{"rules": SHORT_RULES, **options}))
    _, info = env.reset(seed=0)
    indices, is_running, step = np.arange(env_count), np.ones(env_count, bool), 0
    random_steps, predictions, returns = indices % 3, np.zeros(env_count), np.zeros(env_count)
    while is_running.any():
        assert (np.isfinite(info["q_values"]) == info["action_mask"]).all()
        assert (info["state_value"] == np.nanmax(info["q_values"], axis=1)).all()
        is_random = random_steps == step
        random_actions = sample_legal_actions(info["action_mask"], rng)
        actions = np.where(is_random, random_actions, np.nanargmax(info["q_values"], axis=1))
        predictions += (is_running & is_random) * info["q_values"][indices, actions]
        _, rewards, terminated, _, info = env.step(actions)
        returns += (is_running & (random_steps <= step)) * rewards
        assert not info["state_value"][terminated].any()
        is_running, step = is_running & ~terminated, step + 1
    # The error has mean 0 and is uncorrelated with the prediction, which a wrong scale or potential would change.
    errors = returns - predictions
    for samples in (errors, errors * (predictions - predictions.mean())):
        assert abs(samples.mean()) < 4 * samples.std() / np.sqrt(env_count)


@pytest.mark.parametrize("reward", ["sparse", "shaped"])
def test_q_values_are_best_response_values_in_reward_units(reward):
    env = ExactInfo(gym.make("Farkle-v1", rules=SHORT_RULES, opponents=["threshold:300"], reward=reward))
    solution, (_, info) = solve(SHORT_RULES, opponent="threshold:300"), env.reset(seed=0)
    reward_sum, is_done = 0.0, False
    while not is_done:
        win_rates = solution.action_values([env.unwrapped.state], "compact")[0]
        np.testing.assert_allclose(reward_sum + info["q_values"], 2 * win_rates - 1, atol=1e-7)
        _, step_reward, is_done, _, info = env.step(info["optimal_action"])
        reward_sum += step_reward
    assert info["state_value"] == 0


def test_state_value_of_game_lost_before_first_decision():
    rules = SHORT_RULES | {"ending": "immediate"}
    env = ExactInfo(gym.make("Farkle-v1", rules=rules, opponents=["threshold:300"], seat=1))
    _, info = env.reset(options={"dice": [(1,) * 6]})
    assert info["state_value"] == info["q_values"][0] == env.step(0)[1] == -1


@pytest.mark.parametrize(
    ("opponent", "include_q_values"), [(Pool(["random", "heuristic"]), True), ("search", True), ("random", False)]
)
def test_q_values_are_absent_if_unsolvable_or_disabled(opponent, include_q_values):
    env = ExactInfo(gym.make("Farkle-v0", rules=SHORT_RULES, opponents=[opponent]), include_q_values)
    info = env.step(env.reset(seed=0)[1]["optimal_action"])[4]
    assert info["regret"] < 1e-6 and not {"state_value", "q_values"} & set(info)
