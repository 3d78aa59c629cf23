import base64
import json
import pickle
import shutil
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import MaskablePPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from farkle_agents import evaluate, load
from farkle_agents.tournaments.entrants import expand_model_directory
from farkle_agents.training.learner import load_ppo
from farkle_env import FarkleError, Positions, State, load_rules
from farkle_env.core.observation import RULES_ATTRIBUTE
from helpers import STORED, sample_decision_states
from sb3_helpers import MODEL_PATH, PPO_OPTIONS, TRANSFORMED_ENVS, make_env, make_vector_env, train_zip

STORED_MODEL_PATH = STORED / "run" / "model.safetensors"


def save_untrained_zip(path, env_options=None, **policy):
    model = MaskablePPO("MlpPolicy", gym.make("Farkle-v0", **env_options or {}), policy_kwargs=policy, seed=0)
    model.save(path)
    return model


@pytest.mark.parametrize(
    ("actions", "players", "policy"),
    [
        ("keeps", 2, {}),
        ("compact", 3, {"activation_fn": torch.nn.ReLU, "net_arch": {"pi": [40, 17, 33], "vf": [8]}}),
        ("compact", 2, {"net_arch": []}),
        *(("keeps", 2, {"activation_fn": getattr(torch.nn, name)}) for name in ("ELU", "LeakyReLU", "SiLU", "GELU")),
    ],
)
def test_zip_actions_match_torch(actions, players, policy, tmp_path):
    model = save_untrained_zip(
        tmp_path / "model.zip", {"actions": actions, "opponents": ["random"] * (players - 1)}, **policy
    )
    positions = Positions.of(sample_decision_states(players=players, count=400))
    expected = model.predict(
        positions.observations(), action_masks=positions.action_masks(actions), deterministic=True
    )[0]
    agent = load(tmp_path / "model.zip", players=players)
    assert (agent.act(positions) == expected).all()
    assert [agent.predict(observation) for observation in positions.observations()] == expected.tolist()


class DoublingExtractor(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


@pytest.mark.parametrize(
    "policy", [{"features_extractor_class": DoublingExtractor}, {"activation_fn": torch.nn.Softplus}]
)
def test_zip_with_custom_network_is_rejected(policy, tmp_path):
    save_untrained_zip(tmp_path / "model.zip", **policy)
    with pytest.raises(FarkleError, match=r"file\.py:name"):
        load(tmp_path / "model.zip")


def test_zip_loading_runs_no_code(tmp_path):
    class CopyOnUnpickle:
        def __reduce__(self):
            return shutil.copy, (str(STORED_MODEL_PATH), str(tmp_path / "ran"))

    save_untrained_zip(tmp_path / "good.zip")
    torch.save({"action_net.weight": CopyOnUnpickle()}, tmp_path / "policy.pth")
    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        bad.writestr("data", good.read("data"))
        bad.write(tmp_path / "policy.pth", "policy.pth")
    with pytest.raises(FarkleError, match="more than tensors"):
        load(tmp_path / "bad.zip")
    assert not (tmp_path / "ran").exists()

    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "data.zip", "w") as modified:
        data = json.loads(good.read("data"))
        data["_last_obs"] = {":serialized:": base64.b64encode(pickle.dumps(CopyOnUnpickle())).decode()}
        modified.writestr("data", json.dumps(data))
        modified.writestr("policy.pth", good.read("policy.pth"))
    assert load(tmp_path / "data.zip").players == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("rules", ["lite", "kcd", {"ending": "immediate"}, {"farkle_penalty": 0}])
@pytest.mark.parametrize("env_factory", [make_env, make_vector_env])
def test_zip_records_training_rules(rules, env_factory, tmp_path):
    path = tmp_path / "model.zip"
    train_zip(path, env_factory(rules))
    assert evaluate(path, ["random"], 4, exact=False).rules == load_rules(rules)
    with pytest.raises(FarkleError, match="other rules"):
        load(path).act(Positions.of([State((1,), rules="zilch")]))
    assert evaluate(f"any-rules:{path}", ["random"], 4, rules="zilch", exact=False).rules == load_rules("zilch")


@pytest.mark.parametrize("rules", ["kcd", {"min_bank": 1_000}])
def test_zip_without_rules_is_validated_by_bounds_and_observations(rules, tmp_path):
    env, path = make_vector_env(rules), tmp_path / "model.zip"
    delattr(env.observation_space, RULES_ATTRIBUTE)
    ppo = train_zip(path, env)
    positions = Positions.of(sample_decision_states(rules))
    with pytest.raises(FarkleError, match="--rules"):
        evaluate(path, ["random"], 4, exact=False)
    with pytest.raises(FarkleError, match="--rules"):
        load(path).predict(positions.observations()[0])
    expected, _ = ppo.predict(positions.observations(), None, None, True, positions.action_masks("compact"))
    agent = load(path, rules=rules)
    assert [agent.predict(observation) for observation in positions.observations()] == expected.tolist()


def test_zip_with_contradicting_observations_requires_rules(tmp_path):
    ppo = train_zip(tmp_path / "first.zip", make_vector_env())
    ppo.set_env(make_vector_env({"min_bank": 1_000}))
    ppo.learn(8).save(tmp_path / "second.zip")
    with pytest.raises(FarkleError, match="--rules"):
        load(tmp_path / "second.zip", players=2)
    assert load(tmp_path / "second.zip", rules={"min_bank": 1_000}).rules.min_bank == 1_000


@pytest.mark.parametrize("transform", TRANSFORMED_ENVS)
def test_zip_with_transformed_observations_is_rejected(transform, tmp_path):
    train_zip(tmp_path / "model.zip", TRANSFORMED_ENVS[transform]())
    with pytest.raises(FarkleError, match=r"file\.py:name"):
        load(f"any-rules:{tmp_path / 'model.zip'}")


@pytest.mark.parametrize(
    "env_factory",
    [
        lambda: VecNormalize(DummyVecEnv([make_env]), norm_obs=False),
        lambda: wrappers.FlattenObservation(make_env()),
        lambda: wrappers.DtypeObservation(make_env(), np.float64),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # inside DtypeObservation
def test_value_preserving_wrappers_are_accepted(env_factory, tmp_path):
    train_zip(tmp_path / "model.zip", env_factory())
    assert evaluate(tmp_path / "model.zip", ["random"], 4, exact=False).results[0].games == 4
    assert load_ppo(MODEL_PATH, env_factory(), **PPO_OPTIONS).learn(32).num_timesteps == 32


def test_file_format_is_detected_from_content(tmp_path):
    train_zip(tmp_path / "ppo_lr0.001", make_env(players=3))
    assert load(tmp_path / "ppo_lr0.001").players == 3
    assert expand_model_directory(tmp_path) == [tmp_path / "ppo_lr0.001"]
    with pytest.raises(FarkleError, match=r"MaskablePPO\.load"):
        load_ppo(tmp_path / "ppo_lr0.001")
