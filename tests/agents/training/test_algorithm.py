import numpy as np
import pytest
import torch
from torch import nn

import farkle_agents
from farkle_agents.training import trainer
from farkle_agents.training.config import TrainConfig, read_config
from farkle_agents.training.control_variate import compute_controls
from farkle_agents.training.learner import make_env, make_ppo
from farkle_agents.training.muon import Muon, orthogonalize
from farkle_env import PRESETS, FarkleError, Positions, State
from helpers import SHORT_RULES, STORED, sample_decision_states

TINY_CONFIG = TrainConfig(
    rules=SHORT_RULES,
    steps=2_048,
    games=64,
    batch_size=256,
    layers=[16],
    checkpoint_every=1_024,
    curve_games=20,
    evaluation_games=0,
    exact=False,
)


def list_successors(afterstate):
    """Yield each next decision state with its probability. After a farkle, the next turn starts with a scoring roll."""
    for dice, probability in afterstate.outcomes():
        if (state := afterstate.after_roll(dice)).dice:
            yield state, probability


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("encoding", ["compact", "keeps"])
def test_controls_have_zero_mean(preset, encoding):
    turn_starts = list(list_successors(State(rules=preset)))
    scoring_probability = sum(probability for _, probability in turn_starts)
    for state in sample_decision_states(preset, count=4):
        for action in np.flatnonzero(state.action_mask(encoding))[[0, -1]]:
            move = state.move_of(action, encoding)
            successors = [] if move.bank else list(list_successors(state.after(move)))
            turn_end_probability = 1 - sum(probability for _, probability in successors)
            successors += [
                (start, turn_end_probability * weight / scoring_probability) for start, weight in turn_starts
            ]
            next_states, probabilities = zip(*successors, strict=True)
            positions = Positions.of([state] * len(next_states) + list(next_states))
            count = len(next_states)
            controls = compute_controls(positions, np.full(count, action), encoding, np.zeros(count, bool))
            assert controls.std(axis=0).max() > 0.01
            assert np.array(probabilities) @ controls == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("opponent", ["self", "heuristic"])
@pytest.mark.parametrize("control_variate", [True, False])
def test_targets_match_reference_recursion(opponent, control_variate, monkeypatch):
    overrides = {"opponents": [opponent], "control_variate": control_variate, "gamma": 0.9, "gae_lambda": 0.7}
    config = TINY_CONFIG.apply_overrides(overrides)
    ppo = make_ppo(config, make_env(config, [opponent]))
    if control_variate:
        nn.init.normal_(ppo.policy.control_head.weight)
    monkeypatch.setattr("sb3_contrib.MaskablePPO.train", lambda _: None)
    buffer, rewards = ppo.rollout_buffer, []
    ppo.learn(1, lambda variables, _: rewards.append(variables["rewards"].copy()) or True)

    observations = np.vstack([*buffer.observations, ppo._last_obs])
    positions = Positions.from_observations(observations, config.rules, 2)
    players = positions.games["player"].reshape(-1, config.games)
    actions, dones = (
        buffer.actions[..., 0].astype(int),
        np.vstack([buffer.episode_starts[1:], ppo._last_episode_starts]),
    )
    assert dones.any() and players.any()
    with torch.no_grad():
        batch = ppo.policy._evaluate_actor(torch.from_numpy(observations), None)
        outputs, state_values = ppo.policy._evaluate_critic(batch)
    rows = {key: row for row, key in enumerate(zip(batch.state_indices.tolist(), batch.actions.tolist(), strict=True))}
    state_values = state_values.numpy().reshape(players.shape)
    controls = compute_controls(positions, actions.ravel(), "compact", dones.ravel() > 0)
    for game in range(config.games):
        next_value, trace = state_values[-1, game], 0.0
        for step in reversed(range(config.rollout_steps)):
            index = step * config.games + game
            value, *coefficients = outputs[rows[index, actions[step, game]]].tolist()
            noise = np.dot(coefficients, controls[index]) if control_variate else 0
            is_second_seat = opponent == "self" and players[step, game] == 1
            discount = 0 if dones[step, game] else 0.9 if players[step, game] == players[step + 1, game] else -0.9
            reward = -rewards[step][game] if is_second_seat else rewards[step][game]
            trace = reward + discount * (next_value + 0.7 * trace) - noise - value
            assert buffer.returns[step, game] == pytest.approx(value + trace + noise, abs=1e-5)
            advantage = value - state_values[step, game] + 0.7 * trace
            assert buffer.advantages[step, game] == pytest.approx(advantage, abs=1e-5)
            next_value = state_values[step, game] if control_variate else value


@pytest.mark.parametrize("shape", [(16, 16), (8, 20), (20, 8)])
def test_orthogonalize_approximates_polar_factor(shape):
    generator = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, *shape, generator=generator), full_matrices=False)
    result = orthogonalize(left * torch.linspace(0.1, 3, min(shape)) @ right)
    core = left.mT @ result @ right.mT
    assert torch.allclose(core, torch.eye(min(shape)), atol=0.35)
    assert torch.allclose(core, torch.diag_embed(core.diagonal(dim1=1, dim2=2)), atol=1e-3)


def test_muon_without_orthogonalization_matches_nesterov_sgd_and_adam(monkeypatch):
    monkeypatch.setattr("farkle_agents.training.muon.orthogonalize", lambda matrices: matrices)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 1))
    expected = [nn.Parameter(parameter.detach().clone()) for parameter in network.parameters()]
    optimizers = [
        Muon(network.parameters(), [network], lr=0.01),
        torch.optim.SGD(expected[:1], lr=0.05 * (1 - 0.8), momentum=0.8, nesterov=True),
        torch.optim.Adam(expected[1:], lr=0.01),
    ]
    for _ in range(4):
        for parameter, reference in zip(network.parameters(), expected, strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference.grad = parameter.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(list(network.parameters()), expected)


def test_resumed_run_on_both_seats_matches_uninterrupted_run(tmp_path, monkeypatch):
    trainer.train(TINY_CONFIG, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer.Trainer, "_write_outputs", lambda *_: 1 / 0)
        trainer.train(TINY_CONFIG, tmp_path / "resumed")
    trainer.train(TINY_CONFIG, tmp_path / "resumed", resume=True)
    whole, resumed = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "resumed"))
    assert whole == resumed
    assert (tmp_path / "whole/curve.csv").read_text().startswith("steps,seconds,training,unadjusted\n")


def test_stored_config_keeps_its_algorithm():
    config = read_config(STORED / "run/config.yaml")
    assert (config.optimizer, config.start_states) == ("adam", "opening")
    assert not config.control_variate and not config.smooth_critic


def test_snapshot_self_play_defaults_to_scripted_opponent():
    assert TrainConfig(self_play=0.9).opponents == ("max-score",)


@pytest.mark.parametrize(
    "changes",
    [
        {"opponents": ["self", "random"]},
        {"opponents": [{"self": 1, "random": 1}]},
        {"opponents": ["self"], "self_play": 0.5},
        {"start_states": "opening"},
    ],
)
def test_self_is_rejected_with_incompatible_fields(changes):
    with pytest.raises(FarkleError, match="self"):
        TrainConfig().apply_overrides(changes)


def test_default_solo_training_learns_to_roll_hot_dice(tmp_path):
    """Under Muon, this seed always banks them, and scores about 4,900."""
    config = {"opponents": [], "steps": 400_000, "seed": 1, "curve_games": 0, "evaluation_games": 500}
    assert farkle_agents.train(config, tmp_path / "run").results[0].adjusted.mean > 5_300


@pytest.mark.parametrize(
    ("fields", "name", "expected"),
    [
        ({"games": 64}, "rollout_steps", 16),
        ({"batch_size": 32_768}, "rollout_steps", 32),
        ({"self_play": 0.5}, "opponents", ("max-score",)),
    ],
)
def test_dependent_defaults_follow_fields_and_overrides(fields, name, expected):
    assert getattr(TrainConfig(**fields), name) == getattr(TrainConfig().apply_overrides(fields), name) == expected
