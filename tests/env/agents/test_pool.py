import multiprocessing
import pickle
import shutil
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from farkle_agents import load
from farkle_env import FarkleError, Pool, as_agent
from helpers import SHORT_RULES, STORED


class Spy:
    """A batch agent that records the indices of the games in which it is queried."""

    def __init__(self):
        self.games = set()
        self.agent = as_agent(lambda observations, masks: None, batch=True)
        self.agent.act = self.act

    def act(self, positions):
        self.games.update(positions.games["index"].tolist())
        return 127 - positions.action_masks()[:, ::-1].argmax(axis=1)


def run_steps(env, count):
    ended = set()
    for _ in range(count):
        ended.update(np.flatnonzero(env.step(127 - env.action_masks()[:, ::-1].argmax(axis=1))[2]).tolist())
    return ended


def test_each_game_samples_one_member_by_weight():
    frequent, rare, unused = Spy(), Spy(), Spy()
    env = gym.make_vec("Farkle-v0", 4_000, opponents=[Pool({frequent.agent: 3, rare.agent: 1, unused.agent: 0})])
    env.reset(seed=0)
    run_steps(env, 10)
    assert not unused.games and not frequent.games & rare.games
    assert len(frequent.games) == pytest.approx(3_000, abs=110)


def test_changes_apply_only_to_new_games():
    old, new = Spy(), Spy()
    pool = Pool([old.agent])
    env = gym.make_vec("Farkle-v0", 200, rules=SHORT_RULES, opponents=[pool])
    env.reset(seed=0)
    pool.add(new.agent)
    pool.remove(old.agent)
    old.games.clear()
    ended = run_steps(env, 8)
    assert old.games and new.games and new.games <= ended
    run_steps(env, 100)
    old.games.clear()
    run_steps(env, 20)
    assert not old.games


def test_changes_apply_to_single_environment():
    spy, pool = Spy(), Pool(["random"])
    env = gym.make("Farkle-v0", opponents=[pool], seat=1)
    pool.replace([spy.agent])
    env.reset(seed=0)
    assert spy.games == {0}


def test_removed_agents_are_released():
    pool = Pool(["random"])
    env = gym.make("Farkle-v0", opponents=[pool])
    for points in range(300, 3_000, 50):
        pool.replace([f"threshold:{points}"])
        env.reset(seed=0)
    assert len(env.unwrapped.engine.lineup.agents) <= 2


def get_weights(pool):
    return [(agent.name, weight) for agent, weight in pool.members.items()]


@pytest.mark.parametrize("path_type", [str, Path])
def test_adding_overwritten_model_file_reloads_it(path_type, tmp_path):
    old_checkpoint, new_checkpoint = sorted((STORED / "run" / "checkpoints").iterdir())
    path = shutil.copy(old_checkpoint, tmp_path / "latest.safetensors")
    pool = Pool([path_type(path), "random"])
    shutil.copy(new_checkpoint, path)
    agent = pool.add(path_type(path), 3)
    assert get_weights(pool) == [(str(path), 3), ("random", 1)] and agent in pool.members
    assert np.array_equal(agent.network.weights, load(new_checkpoint).network.weights)
    path.write_text("corrupt")
    with pytest.raises(FarkleError):
        pool.add(path_type(path))
    path.unlink()
    assert pool.add(path_type(path), 2) is agent and pool.members[agent] == 2


def test_member_is_identified_by_object_or_equivalent_name():
    def play(observation, mask):
        return mask.argmax()

    pool = Pool([play, "threshold:1000", "random", "random"])
    pool.add(play, 0)
    pool.add("THRESHOLD:1,000", 2)
    pool.remove("random")
    assert get_weights(pool) == [("play", 0), ("threshold:1000", 2)]
    pool.remove(play)
    assert get_weights(pool) == [("threshold:1000", 2)]
    with pytest.raises(TypeError):
        pool.members[play] = 1


def test_ambiguous_member_name_is_rejected():
    pool = Pool([lambda observation, mask: 1, lambda observation, mask: 2, as_agent(print, name="random")])
    for change, name in ((pool.remove, "<lambda>"), (pool.add, "<lambda>"), (pool.add, "random")):
        with pytest.raises(FarkleError, match="ambiguous"):
            change(name)


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_changes_reach_worker_processes(start_method, tmp_path):
    (tmp_path / "bot.py").write_text("import model\ndef play(observation, mask):\n    return model.play(mask)\n")
    (tmp_path / "model.py").write_text("play = lambda mask: 127 - mask[::-1].argmax()")

    def collect_scores(mode, **vector_kwargs):
        pool, scores = Pool({"threshold:100000": 1, f"{tmp_path}/bot.py:play": 1}), []
        env = gym.make_vec("farkle_env:Farkle-v0", 1, mode, vector_kwargs, rules=SHORT_RULES, opponents=[pool])
        info = env.reset(seed=0)[1]
        for step_index in range(300):
            if step_index == 100:
                pool.add("max-score", 2)
                pool.remove("threshold:100000")
            info = env.step(127 - info["action_mask"][:, ::-1].argmax(axis=1))[-1]
            scores.append(info["scores"].tolist())
        env.close()
        return scores

    assert collect_scores("async", context=start_method) == collect_scores("sync")


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_worker_raises_for_unpicklable_member():
    pool, lock, context = Pool(["random"]), threading.Lock(), multiprocessing.get_context("fork")
    has_changed = context.Event()

    def check_pool():
        has_changed.wait()
        with pytest.raises(FarkleError, match="locked cannot be pickled"):
            len(pool)

    process = context.Process(target=check_pool, daemon=True)
    process.start()
    pool.add(as_agent(lambda observation, mask: lock, name="locked"))
    has_changed.set()
    process.join()
    assert process.exitcode == 0 and len(pool) == 2


def test_pool_unpickled_in_same_process_is_independent():
    pool = Pool(["random"])
    snapshot = pickle.loads(pickle.dumps(pool))
    pool.add("heuristic")
    assert get_weights(snapshot) == [("random", 1)]


@pytest.mark.parametrize("members", [[], "random", {"random": 0}, {"random": -1}, {"random": float("nan")}, ["nobody"]])
def test_invalid_members_are_rejected(members):
    with pytest.raises(FarkleError):
        Pool(members)
