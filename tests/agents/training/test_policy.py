import gymnasium as gym
import numpy as np
import pytest
import torch

from farkle_agents import load
from farkle_agents.training.buffer import MoveBuffer
from farkle_agents.training.learner import load_ppo
from farkle_env import FarkleError, Positions
from helpers import SHORT_RULES, STORED, sample_decision_states
from sb3_helpers import MODEL_PATH, PPO_OPTIONS, make_env


def test_sampled_actions_match_policy_probabilities():
    ppo, agent = load_ppo(STORED / "run"), load(f"sample:{STORED / 'run'}")
    states = sample_decision_states(SHORT_RULES, count=200)
    observations = torch.tensor(Positions.of(states).observations())
    probabilities = ppo.policy.get_distribution(observations).distribution.probs.detach().numpy()
    index = probabilities.max(axis=1).argmin()
    assert probabilities[index].max() < 0.8
    torch.manual_seed(0)
    for actions in (
        agent.act(Positions.of([states[index]] * 20_000, np.random.default_rng(0))),
        ppo.policy(observations[[index] * 20_000])[0].numpy(),
    ):
        assert np.bincount(actions, minlength=7) / 20_000 == pytest.approx(probabilities[index], abs=0.015)


def test_mask_renormalizes_policy_in_every_method():
    policy = load_ppo(MODEL_PATH, make_env(), **PPO_OPTIONS).policy
    positions = Positions.of(
        [state for state in sample_decision_states(count=300) if state.action_mask("compact").sum() > 2]
    )
    observations, masks = torch.tensor(positions.observations()), positions.action_masks("compact")
    masks[np.arange(len(masks)), masks.argmax(axis=1)] = 0
    with torch.no_grad():
        logits = policy.get_distribution(observations).distribution.logits
        expected = torch.distributions.Categorical(logits=logits.masked_fill(torch.tensor(masks == 0), -torch.inf))
        actions, _, rollout_log_probs = policy(observations, action_masks=masks)
        _, log_probs, entropy = policy.evaluate_actions(observations, actions, torch.tensor(masks))
        distribution_log_probs = policy.get_distribution(observations, masks).log_prob(actions)
    for actual in (rollout_log_probs, log_probs, distribution_log_probs):
        assert torch.allclose(actual, expected.log_prob(actions), atol=1e-4)
    assert torch.allclose(entropy, expected.entropy(), atol=1e-4)
    with pytest.raises(FarkleError, match="illegal or masked"):
        policy.evaluate_actions(observations, torch.tensor(positions.action_masks("compact").argmax(axis=1)), masks)


def test_buffer_computes_gae_over_afterstates():
    space, rng, gae_lambda = gym.spaces.Box(0, 1, (1,)), np.random.default_rng(0), 0.3
    buffer = MoveBuffer(3, space, gym.spaces.Discrete(7), "cpu", gae_lambda=gae_lambda, gamma=1)
    afterstate_values, state_values = rng.random(3), rng.random(3)
    for afterstate_value, state_value in zip(afterstate_values, state_values, strict=True):
        values = torch.tensor([[afterstate_value, state_value]])
        buffer.add(np.zeros((1, 1)), np.zeros((1, 1)), np.zeros(1), np.zeros(1), values, torch.zeros(1))
    buffer.compute_returns_and_advantage(torch.tensor([0.9]), np.array([False]))
    td_errors = np.diff([state_values[0], *afterstate_values, 0.9])
    assert buffer.advantages[0, 0] == pytest.approx(td_errors @ gae_lambda ** np.arange(4), abs=1e-6)
