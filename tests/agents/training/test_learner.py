import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.vec_env import DummyVecEnv

from farkle_agents import load
from farkle_agents.training.learner import load_ppo, model_of
from farkle_agents.training.vec_env import FarkleVecEnv
from farkle_env import FarkleError, Positions, State, load_rules
from farkle_env.wrappers import MaskInObservation
from helpers import SHORT_RULES, STORED, sample_decision_states
from sb3_helpers import MODEL_PATH, PPO_OPTIONS, TRANSFORMED_ENVS, make_env


def test_load_ppo_fine_tunes_stored_run_on_single_env(tmp_path):
    ppo = load_ppo(
        STORED / "run", gym.make("Farkle-v0", rules=SHORT_RULES, actions="compact"), n_steps=64, batch_size=64
    )
    states = sample_decision_states(SHORT_RULES, count=500)
    positions = Positions.of(states)
    expected = ppo.predict(
        positions.observations(), action_masks=positions.action_masks("compact"), deterministic=True
    )[0]
    agent = load(STORED / "run")
    assert isinstance(ppo, MaskablePPO)
    assert (agent.act(positions) == expected).all()
    assert [agent.predict(state.observation()) for state in states] == expected.tolist()

    before = model_of(ppo)
    model_of(ppo.learn(128)).save(tmp_path / "tuned.safetensors")
    assert not np.array_equal(before.weights["actor.0.weight"], model_of(ppo).weights["actor.0.weight"])
    assert (load(tmp_path / "tuned.safetensors").act(positions) == expected).mean() > 0.9


@pytest.mark.parametrize("transform", TRANSFORMED_ENVS)
def test_load_ppo_rejects_transformed_observations(transform):
    with pytest.raises(FarkleError, match=r"VecNormalize|own spaces"):
        load_ppo(f"any-rules:{MODEL_PATH}", TRANSFORMED_ENVS[transform](), **PPO_OPTIONS).learn(32)


@pytest.mark.parametrize(
    ("env_factory", "message"),
    [
        (lambda: make_env({"ending": "immediate"}), "ending finish_round, not immediate"),
        (lambda: make_env(players=3), "not players=3"),
        (lambda: DummyVecEnv([make_env, lambda: make_env("facebook")]), "mixes the rules"),
        (lambda: MaskInObservation(make_env()), "own spaces"),
        (lambda: gym.make("CartPole-v1"), "own spaces"),
        (lambda: wrappers.TransformAction(make_env(), lambda action: 6 - action, None), "ActionWrapper"),
    ],
)
def test_load_ppo_and_set_env_reject_mismatched_env(env_factory, message):
    with pytest.raises(FarkleError, match=message):
        load_ppo(MODEL_PATH, env_factory())
    ppo = load_ppo(MODEL_PATH, make_env(), **PPO_OPTIONS)
    with pytest.raises(FarkleError, match=message):
        ppo.set_env(env_factory())


def test_fine_tuned_model_has_env_rules_and_encoding(tmp_path, capsys):
    ppo = load_ppo(f"any-rules:{MODEL_PATH}", make_env("kcd", "keeps"), **PPO_OPTIONS).learn(32)
    assert "actions='keeps'" in capsys.readouterr().err
    model_of(ppo).save(tmp_path / "tuned.safetensors")
    agent, positions = load(tmp_path / "tuned.safetensors"), Positions.of(sample_decision_states("kcd"))
    assert (agent.rules, agent.actions) == (load_rules("kcd"), "keeps")
    assert (agent.act(positions) == ppo.predict(positions.observations(), deterministic=True)[0]).all()


def test_model_of_rejects_reloaded_policy_with_other_env_rules(tmp_path):
    load_ppo(MODEL_PATH, make_env(), **PPO_OPTIONS).save(tmp_path / "ppo.zip")
    assert model_of(MaskablePPO.load(tmp_path / "ppo.zip", make_env())).header.rules == load_rules("lite")
    with pytest.raises(FarkleError, match="other rules"):
        model_of(MaskablePPO.load(tmp_path / "ppo.zip", make_env({"ending": "immediate"})))


def test_fine_tuning_applies_env_mask_to_rollout_update_and_bootstrap():
    def get_last_action_mask(env):
        return np.arange(7) == np.flatnonzero(env.unwrapped.action_masks())[-1]

    env = ActionMasker(make_env(), get_last_action_mask)
    ppo = load_ppo(MODEL_PATH, env, **PPO_OPTIONS, learning_rate=0.0).learn(32)
    buffer = ppo.rollout_buffer
    legal_masks = Positions.from_observations(buffer.observations, load_rules(), 2).action_masks("compact")
    assert buffer.actions.ravel().tolist() == [np.flatnonzero(mask)[-1] for mask in legal_masks]
    assert ppo.logger.name_to_value["train/entropy_loss"] == ppo.logger.name_to_value["train/approx_kl"] == 0
    assert "train/n_updates" in ppo.logger.name_to_value

    last_observation, last_action = torch.tensor(ppo._last_obs), torch.tensor([get_last_action_mask(env).argmax()])
    assert not ppo._last_episode_starts[0] and env.unwrapped.action_masks().sum() > 1
    expected_return = ppo.policy.evaluate_actions(last_observation, last_action)[0].item()
    assert buffer.returns[-1].item() == pytest.approx(expected_return, abs=1e-6)


@pytest.mark.parametrize("env_id", ["Farkle-v0", "Farkle-v1"])
def test_v0_model_plays_and_fine_tunes_under_both_ids(env_id):
    env, agent = gym.make(env_id, actions="compact", illegal_action="raise"), load(MODEL_PATH)
    observation, _ = env.reset(options={"state": State((1, 2, 3), turn_points=500_000)})  # Farkle-v1 clips it
    assert agent.predict(observation) == 0
    assert model_of(load_ppo(MODEL_PATH, env, **PPO_OPTIONS).learn(64)).header.steps == 64


@pytest.mark.parametrize(
    "env_factory",
    [
        lambda **options: wrappers.TransformReward(gym.make("Farkle-v1", **options), float),
        lambda **options: FarkleVecEnv(gym.make_vec("Farkle-v1", 8, autoreset_mode="same_step", **options)),
    ],
)
def test_fine_tuning_advantages_do_not_depend_on_reward_shaping(env_factory):
    buffers = []
    for reward in ("sparse", "shaped"):
        env = env_factory(reward=reward, opponents=["random"], start_states="random")
        buffers.append(
            load_ppo(MODEL_PATH, env, **PPO_OPTIONS | {"n_steps": 96}, learning_rate=0.0).learn(192).rollout_buffer
        )
    assert buffers[0].rewards.any()
    assert buffers[1].rewards == pytest.approx(buffers[0].rewards, abs=1e-6)
    assert buffers[1].advantages == pytest.approx(buffers[0].advantages, abs=1e-6)
