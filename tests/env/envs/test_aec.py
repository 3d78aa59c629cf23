import copy
import pickle

import gymnasium as gym
import pettingzoo
import pytest
from pettingzoo.test import api_test, render_test, seed_test

import farkle_env
from farkle_agents import load
from farkle_env import AllSeatsEnv, FarkleError, State
from helpers import SHORT_RULES


@pytest.mark.parametrize(
    ("players", "actions", "rules"), [(2, "keeps", "lite"), (3, "compact", "zilch"), (8, "keeps", "kcd")]
)
@pytest.mark.filterwarnings("ignore:Observation is not a NumPy array", "ignore:Observation space for each agent")
def test_aec_env_passes_pettingzoo_tests(players, actions, rules, capsys):
    def make_env(**options):
        return farkle_env.aec_env(players=players, actions=actions, rules=rules, **options)

    api_test(make_env(), num_cycles=500)
    seed_test(make_env)
    render_test(make_env)
    assert "Passed API test" in capsys.readouterr().out


def test_aec_env_is_registered():
    farkle_env.aec_env()
    assert pettingzoo.make("aec", "farkle_env/Farkle-v0", players=3).possible_agents == [
        "player_0",
        "player_1",
        "player_2",
    ]


@pytest.mark.parametrize("start_round", [0, 5])
@pytest.mark.filterwarnings("ignore:Observation is not a NumPy array", "ignore:Observation space for each agent")
def test_max_cycles_limits_round_count(start_round):
    farkle_env.aec_env()
    env = pettingzoo.make("aec", "farkle_env/Farkle-v0", max_cycles=3)
    env.reset(seed=0, options={"state": State(scores=(0, 500), round=start_round)})
    agent, rounds = load("heuristic"), []
    while not any(env.truncations.values()):
        rounds.append(env.position.round)
        env.step(agent.choose(env.position))
    assert (rounds[-1], env.position.round) == (start_round + 2, start_round + 3)
    for _ in env.agent_iter(2):
        assert env.last()[1:4] == (0, False, True)
        env.step(None)
    assert not env.agents
    api_test(env, num_cycles=50)


def play_episode(env, agent):
    rewards, states = {}, []
    for name in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        rewards[name] = rewards.get(name, 0) + reward
        if terminated or truncated:
            env.step(None)
        else:
            states.append(env.position)
            assert (observation["observation"] == env.position.observation()).all()
            env.step(env.position.action_of(agent.choose(env.position)))
    return states, [rewards[name] for name in env.possible_agents]


@pytest.mark.parametrize("seed", range(5))
def test_interfaces_agree_for_equal_seeds_and_moves(seed):
    agent, aec = load("heuristic"), farkle_env.aec_env(players=3, rules=SHORT_RULES)
    aec.reset(seed=seed)
    clones = [copy.deepcopy(aec), pickle.loads(pickle.dumps(aec))]
    states, rewards = play_episode(aec, agent)
    assert rewards == [(3 * share - 1) / 2 for share in aec.position.win_shares()]
    assert all(play_episode(clone, agent) == (states, rewards) for clone in clones)

    batch = AllSeatsEnv(1, players=3, rules=SHORT_RULES)
    time_step = batch.reset(seed=seed)
    for state in states:
        assert batch.states == [state] and time_step.seat[0] == state.player and not time_step.terminated[0]
        assert (time_step.observation[0] == state.observation()).all() and (
            time_step.action_mask[0] == state.action_mask()
        ).all()
        time_step = batch.step([state.action_of(agent.choose(state))])
    assert time_step.terminated[0] and time_step.rewards[0].tolist() == rewards

    for seat in range(3):
        env = gym.make("Farkle-v0", rules=SHORT_RULES, opponents=["heuristic"] * 2, seat=seat).unwrapped
        env.reset(seed=seed)
        for state in (state for state in states if state.player == seat):
            assert env.state == state
            reward = env.step(agent.choose(state))[1]
        assert (env.state, reward) == (aec.position, rewards[seat])

    aec.reset()
    assert batch.states == [aec.position]


@pytest.mark.parametrize("players", [1, 9])
def test_invalid_player_count_is_rejected(players):
    with pytest.raises(FarkleError, match="from 2 to 8"):
        farkle_env.aec_env(players=players)
