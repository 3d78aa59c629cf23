import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence

from farkle_env import AgentError, FarkleError, IllegalMoveError, State, as_agent
from farkle_env.engine.kernels import GROUP_SIZE
from helpers import SHORT_RULES, sample_decision_states


def are_equal(actual, reference):
    if isinstance(reference, dict):
        return actual.keys() == reference.keys() and all(are_equal(actual[key], reference[key]) for key in reference)
    if isinstance(reference, tuple) or reference.dtype == object:
        return all((a is None and b is None) or are_equal(a, b) for a, b in zip(actual, reference, strict=True))
    return actual.dtype == reference.dtype and np.array_equal(actual, reference)


def run_steps(env, step_count=80, seed=None):
    masks = env.action_masks() if seed is None else env.reset(seed=seed)[1]["action_mask"]
    results = []
    for _ in range(step_count):
        results.append(env.step(masks.shape[1] - 1 - masks[:, ::-1].argmax(axis=1)))
        masks = results[-1][4]["action_mask"]
    return results


def test_rolls_depend_only_on_own_seed():
    large, small = (
        run_steps(gym.make_vec("Farkle-v0", 50), seed=100),
        run_steps(gym.make_vec("Farkle-v0", 2), seed=[149, 107]),
    )
    assert all(
        (large_step[0][[49, 7]] == small_step[0]).all() for large_step, small_step in zip(large, small, strict=True)
    )


@pytest.mark.parametrize("name", ["random", "threshold:600", "max-score"])
@pytest.mark.parametrize("players", [2, 3, 8])
def test_pipelined_group_matches_batch_of_one(name, players):
    options = {"rules": SHORT_RULES, "opponents": [name] * (players - 1)}
    batched = run_steps(gym.make_vec("Farkle-v0", 2 * GROUP_SIZE + 9, **options), seed=0)
    for index in (0, GROUP_SIZE - 1, GROUP_SIZE, 2 * GROUP_SIZE + 8):
        baseline = run_steps(gym.make_vec("Farkle-v0", 1, **options), seed=index)
        assert all(
            are_equal(a[field][[index]], b[field]) for a, b in zip(batched, baseline, strict=True) for field in range(4)
        )


@pytest.mark.parametrize(("num_envs", "step_count"), [(2, 80), (1_001, 80), (30_001, 6)])
def test_thread_count_does_not_affect_results(num_envs, step_count):
    baseline, threaded = (
        run_steps(gym.make_vec("Farkle-v0", num_envs, threads=threads), step_count, seed=4) for threads in (1, 3)
    )
    assert data_equivalence(tuple(baseline), tuple(threaded), exact=True)


@pytest.mark.parametrize("num_envs", [8, 10_000])
@pytest.mark.parametrize(
    "create_view", [lambda array: array, lambda array: array[3:][::2].T, memoryview, torch.from_numpy]
)
def test_referenced_arrays_are_never_overwritten(num_envs, create_view):
    env = gym.make_vec("Farkle-v0", num_envs)
    view = create_view(env.reset(seed=0)[0])
    snapshot = np.asarray(view).copy()
    for _ in range(5):
        run_steps(env, 1)
    assert np.array_equal(view, snapshot)


@pytest.mark.parametrize("num_envs", [1_024, 40_000])
def test_output_array_retains_no_other_buffer(num_envs):
    env = gym.make_vec("Farkle-v0", num_envs)
    *arrays, info = run_steps(env, 1, seed=0)[0]
    for array in (*arrays, *info.values()):
        owner = array
        while (base := owner.obj if isinstance(owner, memoryview) else owner.base) is not None:
            owner = base
        assert owner.nbytes <= 4 * array.nbytes  # up to four rows of flags share a buffer


def test_fork_has_independent_step_counts_and_sub_envs():
    env = gym.make_vec("Farkle-v0", 2, max_episode_steps=3)
    run_steps(env, 1, seed=0)
    assert env.get_attr("state") == tuple(env.states)
    fork = env.fork()
    for stepped_env in (fork, env):
        assert [truncated.all() for *_, truncated, _ in run_steps(stepped_env, 2)] == [False, True]
        assert stepped_env.get_attr("state") == tuple(stepped_env.states)


def test_recycled_buffers_are_fully_overwritten():
    retaining_env, recycling_env = (gym.make_vec("Farkle-v0", 10_000, rules=SHORT_RULES) for _ in range(2))
    recycling_env.reset(seed=0)
    addresses = set()
    for expected in run_steps(retaining_env, 12, seed=0):
        result = run_steps(recycling_env, 1)[0]
        assert are_equal(result, expected)
        addresses.add(result[0].ctypes.data)
        for array in (*result[:4], *result[4].values()):
            array.view(np.uint8).fill(0x7F)
    assert len(addresses) == 2


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_running_batch_rejects_invalid_actions_and_interrupted_games(mode):
    failures = []

    def choose_or_raise(observation, mask):
        return 1 / 0 if failures else mask.argmax()

    env = gym.make_vec("Farkle-v0", 20, opponents=[choose_or_raise], autoreset_mode=mode)
    run_steps(env, 2, seed=0)
    with pytest.raises(FarkleError, match="got 128 in game 0"):
        env.step([128] * 20)
    failures.append(True)
    with pytest.raises(AgentError):
        run_steps(env)
    failures.clear()
    with pytest.raises(ResetNeeded):
        run_steps(env, 1)


def test_copies_preserve_rolls_and_forks_resample_them():
    env = gym.make_vec("Farkle-v0", 4)
    run_steps(env, 5, seed=0)
    clones, fork = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))], env.fork(seed=0)
    assert fork.states == env.states
    expected = run_steps(env)[-1]
    assert all(are_equal(run_steps(clone)[-1], expected) for clone in clones)
    assert not are_equal(run_steps(fork)[-1], expected)


@pytest.mark.parametrize("seed", [3, np.int64(3), [3, 4], np.array([3, 4])])
def test_fork_rolls_are_independent_of_seed_type(seed):
    reference_env, env = gym.make_vec("Farkle-v0", 2), gym.make_vec("Farkle-v0", 2)
    reference_env.reset(seed=3), env.reset(seed=seed)
    assert are_equal(run_steps(env.fork())[-1], run_steps(reference_env.fork())[-1])


def test_reset_accepts_per_game_state_and_dice():
    states = sample_decision_states(count=5)
    env = gym.make_vec("Farkle-v0", 5)
    _, info = env.reset(options={"state": states})
    assert env.states == states and info["seat"].tolist() == [state.player for state in states]
    env.reset(options={"state": State(dice_left=2), "dice": [[(1, face)] for face in range(1, 6)]})
    assert [state.dice for state in env.states] == [(1, face) for face in range(1, 6)]


def test_batch_opponent_queries_are_batched():
    batch_sizes = []

    def record_batch_size(observations, masks):
        batch_sizes.append(len(masks))
        return 127 - masks[:, ::-1].argmax(axis=1)

    gym.make_vec("Farkle-v0", 500, opponents=[as_agent(record_batch_size, batch=True)], seat=1).reset(seed=0)
    assert batch_sizes[0] > 470 and len(batch_sizes) < 30


def test_rejected_batch_leaves_games_unchanged():
    env = gym.make_vec("Farkle-v0", 3, illegal_action="raise", autoreset_mode="disabled")
    with pytest.raises(ResetNeeded):
        env.step([1, 1, 1])
    legal_actions = env.reset(seed=0)[1]["action_mask"].argmax(axis=1)
    states = env.states
    for actions in (
        legal_actions[:2],
        legal_actions[:, None],
        legal_actions * 1.0,
        [*legal_actions[:2], 128],
        [*legal_actions[:2], -1],
        [2**70] * 3,
        None,
    ):
        with pytest.raises(FarkleError):
            env.step(actions)
    with pytest.raises(IllegalMoveError, match="game 2"):
        env.step([*legal_actions[:2], 0])
    assert env.states == states
    with pytest.raises(ResetNeeded):
        run_steps(env, 500)


def test_gymnasium_vector_wrappers_report_episode_return():
    wrappers = gym.wrappers.vector
    env = wrappers.NormalizeReward(
        wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(gym.make_vec("FarkleSolo-v0", 8)))
    )
    final_infos = [info for *_, info in run_steps(env, seed=0) if "episode" in info]
    assert final_infos
    for info in final_infos:
        assert info["episode"]["r"][info["_episode"]] == pytest.approx(info["scores"][info["_episode"], 0] / 1_000)


@pytest.mark.parametrize("context", ["fork", "forkserver", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_async_vector_env_matches_native(context):
    expected = run_steps(gym.make_vec("Farkle-v0", 2, threads=2), seed=8)[-1]
    env = gym.make_vec("farkle_env:Farkle-v0", 2, vectorization_mode="async", vector_kwargs={"context": context})
    assert are_equal(run_steps(env, seed=8)[-1], expected)
    env.close()


@pytest.mark.parametrize("seat", [None, 0])
def test_partial_reset_to_states_matches_single_environments(seat):
    states = [State((1, 5), (300, 900), 1, 50, (1, 2)), None, State(scores=(10_000, 0)), State(dice_left=2), State()]
    reset_mask = np.array([True, True, True, True, False])
    env = gym.make_vec("Farkle-v0", len(states), seat=seat)
    env.reset(seed=100)
    expected = env.states
    env.reset(seed=0, options={"state": states, "reset_mask": reset_mask})
    for index in np.flatnonzero(reset_mask).tolist():
        single_env = gym.make("Farkle-v0", seat=seat).unwrapped
        single_env.reset(seed=index, options={"state": states[index]})
        expected[index] = single_env.state
    assert env.states == expected and expected[2] == states[2]
