import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from farkle_env import AgentError, FarkleError, IllegalMoveError, Move, State
from helpers import SHORT_RULES, any_rules, sample_legal_actions

ENV_IDS = ["Farkle-v0", "FarkleSolo-v0"]


def play_episode(env, info, seed=0, step_count=10_000):
    rng, trajectory = np.random.default_rng(seed), []
    for _ in range(step_count):
        observation, reward, terminated, truncated, info = env.step(sample_legal_actions(info["action_mask"], rng))
        trajectory.append((observation.tolist(), reward, terminated, truncated))
        if terminated or truncated:
            break
    return trajectory


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("actions", ["keeps", "compact"])
def test_check_env_passes_without_warnings(env_id, actions):
    env = gym.make(f"farkle_env:{env_id}", actions=actions)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "An illegal action")  # the checker samples actions without the mask
        check_env(env.unwrapped)
    assert gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json())).action_space == env.action_space


@given(any_rules, st.integers(1, 8), st.sampled_from(["keeps", "compact"]), st.integers(0, 2**70))
def test_episode_preserves_invariants(rules, players, actions, seed):
    options = {"opponents": ["random", "heuristic"] * 4} if players > 1 else {}
    options = {name: value[: players - 1] for name, value in options.items()}
    env, rng = gym.make(ENV_IDS[players == 1], rules=rules, actions=actions, **options), np.random.default_rng(0)
    observation, info = env.reset(seed=seed)
    episode_return, is_done = 0.0, False
    while not is_done:
        state = env.unwrapped.state
        assert observation in env.observation_space
        assert info["action_mask"].dtype == np.int8 and info["action_mask"].any()
        assert (info["action_mask"] == env.unwrapped.action_masks()).all()
        assert tuple(info["scores"]) == state.scores
        assert state.over or state.player == info["seat"]
        observation, reward, terminated, truncated, info = env.step(sample_legal_actions(info["action_mask"], rng))
        assert not info["illegal_action"]
        episode_return, is_done = episode_return + reward, terminated or truncated
    assert observation in env.observation_space and info["action_mask"].any()
    state = env.unwrapped.state
    if players == 1:
        assert episode_return == pytest.approx(state.scores[0] / 1_000)
    else:
        assert episode_return == pytest.approx((players * state.win_shares()[info["seat"]] - 1) / (players - 1))


class RandomMoveAgent:
    def choose(self, state, rng):
        return state.moves()[rng.integers(len(state.moves()))]


@pytest.mark.parametrize(
    "opponent", ["random", RandomMoveAgent, lambda observation, mask, rng: sample_legal_actions(mask, rng)]
)
def test_trajectory_depends_on_seed_and_not_on_rendering(opponent):
    trajectories = []
    for seed, mode in ((5, None), (5, "ansi"), (6, None)):
        env = gym.make("Farkle-v0", rules=SHORT_RULES, opponents=[opponent], render_mode=mode)
        info = env.reset(seed=seed)[1]
        assert (env.unwrapped.render() is None) == (mode is None)
        trajectories.append(play_episode(env, info) + play_episode(env, env.reset()[1]))
    assert trajectories[0] == trajectories[1] != trajectories[2]


def test_returned_arrays_are_never_overwritten():
    env = gym.make("Farkle-v0")
    observation, info = env.reset(seed=0)
    arrays = [observation, info["action_mask"], info["scores"], env.unwrapped.action_masks()]
    snapshots = copy.deepcopy(arrays)
    for seed in range(20):
        for stepped_env in (env, env.unwrapped.fork(), copy.deepcopy(env)):
            play_episode(stepped_env, stepped_env.reset(seed=seed)[1])
    assert all((actual == expected).all() for actual, expected in zip(arrays, snapshots, strict=True))


def test_info_mutation_does_not_affect_later_infos():
    env = gym.make("Farkle-v0", seat=1)
    info = env.reset(seed=0)[1]
    for _ in range(3):
        action = info["action_mask"].argmax()
        info.update(seat=5, extra=True)
        info = env.step(action)[4]
        assert info["seat"] == 1 and "extra" not in info


def test_seat_is_uniform_unless_fixed():
    env = gym.make("Farkle-v0", opponents=["random"] * 2)
    seats = np.bincount([env.reset(seed=seed)[1]["seat"] for seed in range(3_000)])
    assert (np.abs(seats - 1_000) < 100).all()
    assert {gym.make("Farkle-v0", seat=1).reset(seed=seed)[1]["seat"] for seed in range(9)} == {1}


def test_illegal_action_counts_as_farkle_and_warns_once():
    env = gym.make("FarkleSolo-v0")
    start = {"state": State((1, 2, 3), (1_000,), turn_points=400, farkles=(2,)), "dice": [(1, 2, 3, 4, 6, 6)] * 2}
    env.reset(options=start)
    with pytest.warns(UserWarning, match="mask was not passed") as caught:
        _, reward, _, _, info = env.step(0b110)
        assert env.step(0)[4]["illegal_action"]
    assert (reward, info["illegal_action"], len(caught)) == (-0.5, True, 1)


def test_rejected_action_leaves_game_unchanged():
    env = gym.make("Farkle-v0", illegal_action="raise")
    _, info = env.reset(seed=1)
    state, expected_trajectory = env.unwrapped.state, play_episode(copy.deepcopy(env), info)
    with pytest.raises(IllegalMoveError):
        env.unwrapped.step(0)
    for action in (-1, 128, 2**70, 1.0, "1", None, [1], np.array([1, 2])):
        with pytest.raises(FarkleError, match="from 0 to 127"):
            env.unwrapped.step(action)
    assert env.unwrapped.state == state and play_episode(env, info) == expected_trajectory


@pytest.mark.parametrize("convert_action", [int, np.int32, np.uint8, np.array, lambda _: Move((1,))])
def test_step_accepts_integer_types_and_moves(convert_action):
    env = gym.make("Farkle-v0").unwrapped
    env.reset(options={"state": State((1, 2, 3)), "dice": [(5, 6)], "unknown": 1})
    env.step(convert_action(1))
    assert (env.state.dice, env.state.turn_points) == ((5, 6), 100)


def test_game_without_decision_has_one_step():
    env = gym.make("FarkleSolo-v0", rules={"solo_rounds": 3}).unwrapped
    for action in (0, Move((), False)):
        _, info = env.reset(options={"dice": [(2, 2, 3, 3, 4, 6)] * 3})
        assert np.flatnonzero(info["action_mask"]).tolist() == [0]
        _, reward, terminated, _, info = env.step(action)
        assert (reward, terminated, info["illegal_action"]) == (-0.5, True, False)


def test_game_without_decision_is_not_resampled():
    env = gym.make_vec("FarkleSolo-v0", 200_000, rules={"solo_rounds": 1}, actions="compact")
    env.reset(seed=0)
    assert np.mean([not observation[:6].any() for observation in env.reset(seed=0)[0]]) == pytest.approx(
        1_080 / 46_656, abs=0.0015
    )


def test_first_reward_includes_penalty_before_first_decision():
    env = gym.make("FarkleSolo-v0")
    env.reset(options={"dice": [(2, 2, 3, 3, 4, 6)] * 3 + [(1, 2, 3, 4, 6, 6), (1, 2, 3, 4, 6)]})
    assert env.step(1)[1] == -0.5


def test_round_limit_truncates_episode():
    env = gym.make("Farkle-v0", opponents=["threshold:100000"], actions="compact")
    _, info = env.reset(seed=0)
    terminated = truncated = False
    while not (terminated or truncated):
        _, reward, terminated, truncated, info = env.step(np.flatnonzero(info["action_mask"])[-1])
    assert (reward, terminated, truncated, env.unwrapped.state.round) == (0, False, True, 1_000)


def test_step_outside_episode_raises_reset_needed():
    env = gym.make("FarkleSolo-v0").unwrapped
    with pytest.raises(ResetNeeded):
        env.step(0)
    play_episode(env, env.reset(seed=0)[1])
    with pytest.raises(ResetNeeded):
        env.step(0)


def test_opponent_exception_names_opponent_and_requires_reset():
    def raise_error(observation, mask):
        raise RuntimeError("no")

    env = gym.make("Farkle-v0", opponents=[raise_error]).unwrapped
    env.reset(seed=0, options={"state": State((1, 1, 1))})
    with pytest.raises(AgentError, match=r"raise_error raised RuntimeError: no in State\(dice="):
        env.step(Move((1, 1, 1), True))
    with pytest.raises(ResetNeeded):
        env.step(1)


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_preserves_running_episode(copy_env):
    env = gym.make("Farkle-v0", opponents=["random", "max-score"])
    _, info = env.reset(seed=3)
    info = env.step(info["action_mask"].argmax())[4]
    clone = copy_env(env)
    assert play_episode(clone, info) == play_episode(env, info)


def test_fork_preserves_state_and_resamples_rolls():
    env = gym.make("Farkle-v0").unwrapped
    _, info = env.reset(seed=3)
    original_trajectory = play_episode(copy.deepcopy(env), info)
    forks = [env.fork(seed) for seed in (3, 3, 4, None, None)]
    assert all(fork.state == env.state for fork in forks)
    trajectories = [str(play_episode(fork, info)) for fork in forks]
    assert trajectories[0] == trajectories[1] and len({*trajectories, str(original_trajectory)}) == 5
    assert play_episode(env, info) == original_trajectory


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opponents": []}, "1 to 7"),
        ({"opponents": ["random"] * 8}, "1 to 7"),
        ({"opponents": ["maxscore"]}, "Did you mean 'max-score'"),
        ({"opponents": ["optimal"] * 2}, "no exact values for 3 players"),
        ({"opponents": [3]}, "not an agent"),
        ({"seat": 2}, "seat must be"),
        ({"actions": "compcat"}, "Did you mean 'compact'"),
        ({"illegal_action": "ignore"}, "farkle, raise, nearest"),
        ({"reward": "dense"}, "sparse, shaped"),
        ({"observation_bounds": True}, "wide, tight"),
    ],
)
def test_invalid_constructor_argument_is_rejected(options, message):
    with pytest.raises(FarkleError, match=message):
        gym.make("Farkle-v0", **options)


@pytest.mark.parametrize(
    "arguments",
    [
        {"seed": -1},
        {"seed": 1.5},
        {"options": {"state": "x"}},
        {"options": {"state": State(scores=(0, 0, 0))}},
        {"options": {"state": State(rules="kcd")}},
        {"options": {"dice": [(1, 2)]}},
        {"options": {"dice": [1, 2, 3, 4, 5, 6]}},
    ],
)
def test_invalid_reset_argument_is_rejected(arguments):
    with pytest.raises(FarkleError):
        gym.make("Farkle-v0").unwrapped.reset(**arguments)


def test_gymnasium_wrappers_report_episode_return():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("FarkleSolo-v0"))
    env = gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(env))
    _, info = env.reset(seed=0)
    while "episode" not in info:
        *_, info = env.step(np.flatnonzero(env.get_wrapper_attr("action_masks")())[-1])
    assert info["episode"]["r"] == pytest.approx(info["scores"][0] / 1_000) and info["scores"][0] > 0
