"""PPO, A2C and DQN zips play as the library's `predict` does in an environment with `illegal_action="nearest"`."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import QRDQN, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from farkle_agents import evaluate, load, tournament
from farkle_agents.tournaments.entrants import create_entrant
from farkle_env import FarkleError, Positions, State
from helpers import SHORT_RULES, sample_decision_states

ON_POLICY_OPTIONS = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
OPTIONS = {PPO: ON_POLICY_OPTIONS, MaskablePPO: ON_POLICY_OPTIONS, A2C: {}, DQN: {"buffer_size": 100}}
ALGORITHMS = [PPO, A2C, DQN]


def make_env(env_id="Farkle-v1", **options):
    return gym.make(env_id, illegal_action="nearest", **options)


def train_zip(path, algorithm, env, **options):
    """Train for a few steps, and randomize the weights so that the actions vary with the observation."""
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", **OPTIONS.get(algorithm, {}), **options).learn(16)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.3 * (parameter.ndim > 1))
    model.save(path)
    return model


def get_outcome(env, state, action):
    """Step `env` from `state`, with the same dice for every action."""
    env.reset(seed=0, options={"state": state})
    info = env.step(int(action))[4]
    return env.unwrapped.state, info["illegal_action"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("env_id", "options"),
    [("Farkle-v1", {}), ("Farkle-v0", {"rules": "kcd"}), ("FarkleSolo-v0", {"actions": "compact"})],
)
def test_greedy_trajectory_matches_library_predict(algorithm, env_id, options, tmp_path):
    model = train_zip(tmp_path / "model.zip", algorithm, make_env(env_id, **options))
    agent = load(tmp_path / "model.zip")
    library_env, env = make_env(env_id, **options), gym.make(env_id, illegal_action="raise", **options)
    library_env.reset(seed=1)
    observation, info = env.reset(seed=1)
    illegal_count, actions = 0, set()
    for _ in range(300):
        action = agent.predict(observation)
        assert action == agent.predict(observation, info["action_mask"])
        assert info["action_mask"][action]
        assert action == agent.act(Positions.of([env.unwrapped.state]))[0]
        library_info = library_env.step(int(model.predict(observation, deterministic=True)[0]))[4]
        observation, _, terminated, truncated, info = env.step(action)
        assert env.unwrapped.state == library_env.unwrapped.state
        illegal_count += library_info["illegal_action"]
        actions.add(action)
        if terminated or truncated:
            library_env.reset()
            observation, info = env.reset()
    assert illegal_count > 10 and len(actions) > 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_sampled_actions_match_library_distribution(algorithm, tmp_path):
    env, state = make_env(), State((1, 1, 2, 3, 4, 6), turn_points=300)
    model = train_zip(
        tmp_path / "model.zip", algorithm, env, **{"exploration_final_eps": 0.4} if algorithm is DQN else {}
    )
    legal_actions = {
        get_outcome(env, state, action)[0]: action for action in np.flatnonzero(state.action_mask("compact"))
    }
    assert len(legal_actions) == 3
    executed_actions = np.array([legal_actions[get_outcome(env, state, action)[0]] for action in range(7)])
    if algorithm is DQN:  # it decides once for a whole batch whether to explore
        library_actions = np.concatenate([model.predict(np.tile(state.observation(), (2, 1)))[0] for _ in range(3_000)])
    else:
        library_actions = model.predict(np.tile(state.observation(), (6_000, 1)))[0]
    expected = np.bincount(executed_actions[library_actions], minlength=7) / 6_000
    actions = load(f"sample:{tmp_path / 'model.zip'}").act(Positions.of([state] * 20_000, np.random.default_rng(0)))
    assert expected.max() < 0.9 and (executed_actions != np.arange(7)).any()
    assert np.bincount(actions, minlength=7) / 20_000 == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_predict_respects_supplied_mask(algorithm, tmp_path):
    train_zip(tmp_path / "model.zip", algorithm, make_env())
    agent = load(tmp_path / "model.zip")
    for state in sample_decision_states(count=40):
        mask = state.action_mask("compact")
        if mask.sum() > 1:
            mask[agent.predict(state.observation())] = 0
        assert mask[agent.predict(state.observation(), mask)]


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
@pytest.mark.parametrize("env_id", ["Farkle-v0", "Farkle-v1"])
def test_out_of_bounds_state_is_observed_as_in_training(algorithm, env_id, tmp_path):
    env = make_env(env_id, actions="compact")
    model = train_zip(tmp_path / "model.zip", algorithm, env, policy_kwargs={"net_arch": []})
    agent = load(tmp_path / "model.zip")
    for state in sample_decision_states(count=30):
        state = State(state.dice, turn_points=500_000)
        observation, info = env.reset(options={"state": state})
        masks = {"action_masks": info["action_mask"]} if algorithm is MaskablePPO else {}
        expected = get_outcome(env, state, model.predict(observation, deterministic=True, **masks)[0])[0]
        for action in (agent.act(Positions.of([state]))[0], agent.predict(observation)):
            assert get_outcome(env, state, action) == (expected, False)


def test_zips_play_in_evaluate_tournament_and_as_opponents(tmp_path):
    paths = [str(tmp_path / f"{algorithm.__name__}.zip") for algorithm in ALGORITHMS]
    for path, algorithm in zip(paths, ALGORITHMS, strict=True):
        train_zip(path, algorithm, make_env(rules=SHORT_RULES))
    assert [result.games for result in evaluate(paths[0], paths[1:], 4, exact=False).results] == [4, 4]
    result = tournament(paths, 4, exact=False)
    assert {standing.agent for standing in result.standings} == set(paths) and not result.forfeits
    env = gym.make("Farkle-v1", rules=SHORT_RULES, opponents=[paths[2]], seat=1)
    assert env.reset(seed=0)[1]["seat"] == 1


def test_fingerprint_distinguishes_masking_and_clipping(tmp_path):
    for index, (algorithm, env_id) in enumerate(
        [(PPO, "Farkle-v0"), (MaskablePPO, "Farkle-v0"), (MaskablePPO, "Farkle-v1")]
    ):
        algorithm("MlpPolicy", make_env(env_id, actions="compact"), seed=0).save(tmp_path / f"{index}.zip")
    assert len({load(path).network.weights.tobytes() for path in tmp_path.iterdir()}) == 1
    assert len({create_entrant(path).fingerprint for path in tmp_path.iterdir()}) == 3


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.RescaleObservation(env, np.float32(0), np.float32(1)),
        lambda env: wrappers.RescaleObservation(env, np.float32(-1), np.float32(1)),
        lambda env: VecNormalize(DummyVecEnv([lambda: env])),
    ],
)
def test_v1_zip_with_transformed_observations_is_rejected(algorithm, wrap, tmp_path):
    train_zip(tmp_path / "model.zip", algorithm, wrap(make_env()))
    with pytest.raises(FarkleError, match=r"(RescaleObservation|VecNormalize).*file\.py:name"):
        load(f"any-rules:{tmp_path / 'model.zip'}")


def test_v1_zip_without_recorded_rules_is_validated_by_bounds(tmp_path):
    train_zip(tmp_path / "model.zip", PPO, wrappers.FlattenObservation(make_env(rules=SHORT_RULES)))
    assert load(tmp_path / "model.zip", rules=SHORT_RULES).network.clips_observations
    with pytest.raises(FarkleError, match="--rules"):
        load(tmp_path / "model.zip", rules="lite")


def test_zip_of_other_algorithm_is_rejected(tmp_path):
    QRDQN("MlpPolicy", make_env(), buffer_size=100).save(tmp_path / "model.zip")
    with pytest.raises(FarkleError, match="not the MlpPolicy of MaskablePPO, PPO, A2C or DQN"):
        load(tmp_path / "model.zip")
