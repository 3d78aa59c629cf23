import numpy as np

from farkle_env import AllSeatsEnv, Move, State
from helpers import SHORT_RULES, sample_legal_actions


def test_rewards_are_terminal_and_sum_to_zero():
    env, rng = (
        AllSeatsEnv(300, players=4, rules=SHORT_RULES, actions="compact", illegal_action="raise"),
        np.random.default_rng(0),
    )
    time_step, episode_count = env.reset(seed=0), 0
    for _ in range(200):
        time_step = env.step(sample_legal_actions(time_step.action_mask, rng))
        assert np.abs(time_step.rewards.sum(axis=1)).max() < 1e-6 and not time_step.rewards[~time_step.terminated].any()
        assert time_step.rewards[time_step.terminated].any(axis=1).all()  # barring a four-way tie
        episode_count += time_step.terminated.sum()
    assert episode_count > 300


def test_reset_accepts_state_and_dice():
    env, state = AllSeatsEnv(2), State((1, 1, 1), (9_000, 9_950), player=1)
    env.reset(options={"state": state, "dice": [[(1, 2, 3, 4, 5, 6)], [(2, 2, 2, 3, 3, 3)]]})
    time_step = env.step([state.action_of(Move((1, 1, 1), bank)) for bank in (True, False)])
    assert time_step.rewards.tolist() == [[-1, 1], [0, 0]] and time_step.terminated.tolist() == [True, False]
    assert [state.dice for state in env.states] == [(1, 2, 3, 4, 5, 6), (2, 2, 2, 3, 3, 3)]
