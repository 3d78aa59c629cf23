import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import farkle_agents
from farkle_agents.models.model_file import ACTIVATION_CLASS_NAMES, read_model, read_tensors
from farkle_agents.training import trainer
from farkle_agents.training.config import TrainConfig, read_config
from farkle_agents.training.device import select_device
from farkle_agents.training.learner import load_ppo, make_env, make_ppo, model_of
from farkle_agents.training.warm_start import read_warm_start
from farkle_env import FarkleError, Positions
from helpers import SHORT_RULES, STORED, sample_decision_states

TINY_FIELDS = {
    "rules": SHORT_RULES,
    "steps": 512,
    "games": 64,
    "rollout_steps": 8,
    "batch_size": 256,
    "layers": read_model(STORED / "run").get_hidden_sizes("actor"),
    "smooth_critic": False,  # like the stored run
    "evaluation_games": 0,
    "exact": False,
}


@pytest.fixture(scope="module")
def positions():
    return Positions.of(sample_decision_states(SHORT_RULES, count=200))


@pytest.mark.parametrize("activation", ACTIVATION_CLASS_NAMES)
def test_saved_model_plays_with_its_activation(activation, positions, tmp_path):
    config, path = TrainConfig(**TINY_FIELDS, activation=activation), tmp_path / "model.safetensors"
    torch.set_num_threads(1)
    ppo = make_ppo(config, make_env(config, config.opponents))
    assert type(ppo.policy.actor[1]).__name__.lower() == activation.replace("_", "")
    model_of(ppo).save(path)
    expected = ppo.predict(positions.observations(), deterministic=True)[0]
    assert np.array_equal(farkle_agents.load(path).act(positions), expected)
    assert np.array_equal(load_ppo(path).predict(positions.observations(), deterministic=True)[0], expected)
    if activation == "relu":
        assert read_tensors(path, 1)[1].keys() == read_tensors(STORED / "run/model.safetensors", 1)[1].keys()
    else:
        with pytest.raises(FarkleError, match="Upgrade"):
            read_tensors(path, newest_format=1)


def test_warm_started_run_resumes_without_source(farkle, monkeypatch):
    source = shutil.copy(STORED / "run/model.safetensors", "source.safetensors")
    fields = TINY_FIELDS | {"warm_start": source, "learning_rate": 1e-5}
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(trainer.Trainer, "run_training", lambda *_: (_ for _ in ()).throw(MemoryError))
        farkle_agents.train(fields, "run")
    Path(source).unlink()
    farkle_agents.train(out="run", resume=True)  # from before the first checkpoint
    assert farkle("train", "--out", "run", "--resume", "--set", "steps=1,024", "--set", "device=auto")[0] == 0
    model = read_model(Path("run"))
    assert model.header.steps == 1_024
    for name, array in read_model(STORED / "run").weights.items():
        assert model.weights[name] == pytest.approx(array, abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rules": "lite"}, "other rules"),
        ({"opponents": []}, "2 player"),
        ({"layers": [3]}, "Set layers to"),
        ({"activation": "tanh"}, "Set activation to relu"),
        ({"smooth_critic": True}, "Set smooth_critic to False"),
        ({"warm_start": "missing"}, "no file missing"),
        ({"warm_start": "bot.py:play"}, "must be ppo"),
        ({"warm_start": STORED / "fine-tuned.zip"}, "must be ppo"),
        ({"device": "cuda"}, "no CUDA GPU"),
    ],
)
def test_invalid_option_creates_no_run_directory(changes, message, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FarkleError, match=message):
        farkle_agents.train(TINY_FIELDS | {"warm_start": STORED / "run"} | changes, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_warm_start_accepts_pretrained_model_under_other_rules():
    config = TrainConfig(rules="kcd", opponents=[], warm_start="any-rules:ppo")
    assert read_warm_start(config).header.players == 1


@pytest.mark.parametrize(
    ("has_gpu", "layers", "expected"), [(True, [64, 64], "cpu"), (True, [512, 512], "cuda"), (False, [512, 512], "cpu")]
)
def test_auto_device_needs_gpu_and_large_network(has_gpu, layers, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    assert select_device(TrainConfig(device="auto", layers=layers)) == expected


def test_train_defaults_to_new_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fields = TINY_FIELDS | {"evaluation_games": 4}
    first, second = (Path(farkle_agents.train(fields).agent) for _ in range(2))
    assert first != second and first.parent == Path("runs")
    assert read_config(second / "config.yaml") == TrainConfig(**fields)
