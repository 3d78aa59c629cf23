"""Environment throughput and start-up time, compared with other libraries.

Every environment replays precomputed actions, so action selection is excluded from all timings.
Farkle replays the actions of `max-score`, and the other environments replay random legal actions.
"""

import compileall
import copy
import functools
import operator
import tempfile
import time

import gymnasium as gym
import numpy as np

import farkle_agents
import farkle_env
import timing
from farkle_env._utils import map_concurrently
from farkle_env.core import BANK_BIT, PLAYING
from timing import create_rate_trial, limit_cores, print_measurement, print_ratio, run_python

AGENT = farkle_agents.load("max-score")
rng = np.random.default_rng(0)
run_comparison = functools.partial(timing.run_interleaved, repeats=15)


def select_actions(engine, encoding="keeps"):
    positions = engine.get_positions()
    moves = np.where(positions.games["status"] == PLAYING, AGENT.act(positions), 0)
    return moves if encoding == "keeps" else np.where(moves >= BANK_BIT, 0, np.bitwise_count(moves))


def create_single_trial(env, select_action, steps=20_000):
    """Return a trial in steps per second, resets included, and the decisions of all players per step."""
    env.reset(seed=0)
    actions, decisions = [], 0
    for _ in range(steps):
        actions.append(int(select_action()))
        engine = getattr(env.unwrapped, "engine", None)
        if any(env.step(actions[-1])[2:4]):
            decisions += int(engine.games["decision_count"][0]) if engine else 0
            env.reset()

    def run_workload():
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps

    return create_rate_trial(run_workload), decisions / steps


def create_farkle_trial(env, steps=20_000):
    return create_single_trial(
        env, lambda: select_actions(env.unwrapped.engine, env.unwrapped.action_validator.encoding)[0], steps
    )


def create_pig_trial(observe):
    import pyspiel

    game = pyspiel.load_game("pig")
    games, decisions = [], 0
    for _ in range(50):
        state, moves = game.new_initial_state(), []
        while not state.is_terminal():
            moves.append((int(rng.choice(state.legal_actions())), not state.is_chance_node()))
            state.apply_action(moves[-1][0])
        games.append(moves)
        decisions += sum(is_decision for _, is_decision in moves)
    from open_spiel.python.observation import make_observation

    observation = make_observation(game)  # fills a NumPy array: much faster than `observation_tensor`

    def run_steps():
        for moves in games:
            state = game.new_initial_state()
            for action, is_decision in moves:
                if is_decision:
                    observation.set_from(state, state.current_player())
                    observation.tensor.copy()
                    state.legal_actions_mask()
                state.apply_action(action)
        return decisions

    def run_transitions():
        for moves in games:
            state = game.new_initial_state()
            for action, _ in moves:
                state = state.child(action)
        return sum(map(len, games))

    return create_rate_trial(run_steps if observe else run_transitions)


def benchmark_single():
    print("gym.make, with its default wrappers, on one core")
    farkle_trial, decisions_per_step = create_farkle_trial(gym.make("Farkle-v0"))
    cartpole_trial, _ = create_single_trial(gym.make("CartPole-v1"), lambda: rng.integers(2))
    rates = run_comparison({"farkle": farkle_trial, "cartpole": cartpole_trial, "pig": create_pig_trial(observe=True)})
    decisions = [steps * decisions_per_step for steps in rates["farkle"]]
    print_measurement("Farkle-v0", rates["farkle"], "steps/s")
    print_measurement("Farkle-v0, counting the opponent", decisions, "decisions/s")
    print_measurement("CartPole-v1", rates["cartpole"], "steps/s")
    print_measurement("OpenSpiel pig, with observation and mask", rates["pig"], "decisions/s")
    print_ratio("against CartPole", rates["farkle"], rates["cartpole"], 2)
    print_ratio("against pig", decisions, rates["pig"], 2)


def create_vector_trial(env, steps):
    """Return a trial in steps per second, and the decisions of all players per step. Both exclude autoresets."""
    base_env = getattr(env, "unwrapped", env)
    games, actions, step_count, decisions = base_env.engine.games, [], 0, 0
    env.reset(seed=0)
    for _ in range(steps):
        actions.append(select_actions(base_env.engine, base_env.action_validator.encoding))
        previous_counts = games["decision_count"].copy()
        step_count += (games["status"] == PLAYING).sum()
        env.step(actions[-1])
        decisions += np.where(
            games["decision_count"] >= previous_counts,
            games["decision_count"] - previous_counts,
            games["decision_count"],
        ).sum()

    def run_trial():
        seconds, repeat_count = 0.0, 0
        while seconds < 0.25:
            env.reset(seed=0)
            start = time.perf_counter()
            for batch_actions in actions:
                env.step(batch_actions)
            seconds, repeat_count = seconds + time.perf_counter() - start, repeat_count + 1
        return repeat_count * step_count / seconds

    return run_trial, decisions / step_count


def create_pgx_trial(num_envs, steps=100):
    import jax
    import pgx
    from pgx.experimental import auto_reset

    env = pgx.make("tic_tac_toe")
    step = jax.jit(jax.vmap(auto_reset(env.step, env.init)))
    keys = list(jax.random.split(jax.random.PRNGKey(0), (steps + 1, num_envs)))
    state = initial_state = jax.jit(jax.vmap(env.init))(keys.pop())
    actions = []
    for key in keys:
        actions.append(
            jax.device_put((rng.random((num_envs, 9)) + np.asarray(state.legal_action_mask)).argmax(1).astype(np.int32))
        )
        state = step(state, actions[-1], key)

    def run_workload():
        state = initial_state
        for batch_actions, key in zip(actions, keys, strict=True):
            state = step(state, batch_actions, key)
            np.asarray(state.observation), np.asarray(state.legal_action_mask)
        return num_envs * steps

    return create_rate_trial(run_workload)


def create_envpool_trial(name, num_envs):
    import envpool

    env = envpool.make(name, env_type="gymnasium", num_envs=num_envs, num_threads=1)
    actions = rng.integers(env.action_space.n, size=(10, num_envs), dtype=np.int32)
    env.reset()
    return create_rate_trial(lambda: sum(len(env.step(batch_actions)[1]) for batch_actions in actions), 0.1)


def create_memory_write_trial(num_envs):
    def run_workload():
        np.empty(num_envs * (27 * 4 + 128), np.uint8).fill(1)
        return num_envs

    return create_rate_trial(run_workload, 0.1)


def benchmark_vector():
    for num_envs in (64, 1_024, 16_384):
        print(f"gym.make_vec, {num_envs:,} environments, 128 actions, on one core")
        farkle_trial, decisions_per_step = create_vector_trial(gym.make_vec("Farkle-v0", num_envs), 200)
        baselines = {"Pgx tic-tac-toe": create_pgx_trial(num_envs)}
        baselines |= {
            f"EnvPool {name}": create_envpool_trial(name, num_envs)
            for name in ("Catch-v0", "FrozenLake-v1", "NChain-v0", "Blackjack-v1")
        }
        trials = {"farkle": farkle_trial, "memory writes": create_memory_write_trial(num_envs), **baselines}
        if num_envs == 1_024:
            trials["all seats"] = create_vector_trial(farkle_env.AllSeatsEnv(num_envs), 300)[0]
        rates = run_comparison(trials)
        decisions = [steps * decisions_per_step for steps in rates["farkle"]]
        print_measurement("Farkle-v0", rates["farkle"], "steps/s")
        print_measurement("Farkle-v0, counting the opponent", decisions, "decisions/s")
        print_measurement("upper bound: writing its observation and mask bytes", rates["memory writes"], "steps/s")
        for name in baselines:
            print_measurement(name, rates[name], "decisions/s")
        fastest = max(baselines, key=lambda name: np.median(rates[name]))
        print_ratio(f"decisions, against {fastest}", decisions, rates[fastest], 2)
        print_ratio("agent steps, against the same", rates["farkle"], rates[fastest])
        if "all seats" in rates:
            print_measurement("AllSeatsEnv", rates["all seats"], "decisions/s")
            print_ratio("AllSeatsEnv, against Pgx", rates["all seats"], rates["Pgx tic-tac-toe"], 2)


def benchmark_threads():
    print("262,144 environments on two threads, against one")
    envs = [gym.make_vec("Farkle-v0", 262_144, threads=thread_count) for thread_count in (1, 2, 1)]
    one_thread_trial, two_thread_trial, second_batch_trial = (create_vector_trial(env, 30)[0] for env in envs)
    rates = run_comparison(
        {
            "one": one_thread_trial,
            "two": two_thread_trial,
            "independent": lambda: sum(map_concurrently(operator.call, [one_thread_trial, second_batch_trial])),
        }
    )
    assert envs[0].engine.games.tobytes() == envs[1].engine.games.tobytes()
    print_measurement("two threads, with identical results", rates["two"], "steps/s")
    print_ratio("against one thread", rates["two"], rates["one"], 1.7)
    print_ratio("upper bound: two independent batches, against one", rates["independent"], rates["one"])


def create_aec_trial(env, select_action):
    games = []
    for seed in range(40):
        env.reset(seed=seed)
        games.append([])
        for _ in env.agent_iter():
            observation, _, terminated, truncated, _ = env.last()
            games[-1].append(None if terminated or truncated else int(select_action(observation["action_mask"])))
            env.step(games[-1][-1])
    decisions = sum(action is not None for actions in games for action in actions)

    def run_workload():
        for seed, actions in enumerate(games):
            env.reset(seed=seed)
            for _, action in zip(env.agent_iter(), actions, strict=False):
                env.last()
                env.step(action)
        return decisions

    return create_rate_trial(run_workload)


def benchmark_pettingzoo():
    from pettingzoo.classic.tictactoe import tictactoe

    print("PettingZoo, on one core")
    env = farkle_env.aec_env()
    rates = run_comparison(
        {
            "farkle": create_aec_trial(env, lambda _: env.position.action_of(AGENT.choose(env.position))),
            "tic-tac-toe": create_aec_trial(tictactoe.raw_env(), lambda mask: rng.choice(np.flatnonzero(mask))),
        }
    )
    print_measurement("farkle_env.aec_env", rates["farkle"], "decisions/s")
    print_measurement("its tic-tac-toe, without wrappers", rates["tic-tac-toe"], "decisions/s")
    print_ratio("against tic-tac-toe", rates["farkle"], rates["tic-tac-toe"], 2)


def benchmark_states():
    import pyspiel

    from farkle_agents.games.records import apply_event, record_games

    print("State, on one core")
    records, state = list(record_games([AGENT, AGENT], 20)), pyspiel.load_game("pig").new_initial_state()

    def apply_events():
        for record in records:
            state = record.start
            for event in record.events:
                state = apply_event(state, event)
        return sum(len(record.events) for record in records)

    def create_copy_trial(clone, original):
        return create_rate_trial(lambda: len([clone(original) for _ in range(1_000)]))

    rates = run_comparison(
        {
            "farkle": create_rate_trial(apply_events),
            "pig": create_pig_trial(observe=False),
            "farkle copies": create_copy_trial(copy.copy, records[0].start),
            "pig copies": create_copy_trial(pyspiel.State.clone, state),
        }
    )
    print_measurement("after and after_roll", rates["farkle"], "transitions/s")
    print_measurement("OpenSpiel pig, child", rates["pig"], "transitions/s")
    print_ratio("transitions, against pig", rates["farkle"], rates["pig"])
    print_ratio("copies, against pig (a State is immutable)", rates["farkle copies"], rates["pig copies"])


FARKLE_START_PROGRAM = """
import gymnasium, farkle_env
env = gymnasium.make("Farkle-v0")
env.step(env.reset(seed=0)[1]["action_mask"].argmax())
"""
PGX_START_PROGRAM = """
import jax, pgx
env = pgx.make("tic_tac_toe")
jax.jit(env.step)(jax.jit(env.init)(jax.random.PRNGKey(0)), 0).observation.block_until_ready()
"""


def benchmark_start_up():
    print("A new process: import, make and a first step")
    for package in (farkle_env, farkle_agents):  # pip has done this for Pgx, but does not for an editable install
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as numba_cache, tempfile.TemporaryDirectory() as jax_cache:
        print_measurement(
            "Farkle-v0, compiling for the first time",
            [run_python(FARKLE_START_PROGRAM, NUMBA_CACHE_DIR=numba_cache)[0]],
            "s",
        )
        jax_variables = {"JAX_COMPILATION_CACHE_DIR": jax_cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        seconds = run_comparison(
            {
                "farkle": lambda: run_python(FARKLE_START_PROGRAM)[0],
                "pgx": lambda: run_python(PGX_START_PROGRAM, **jax_variables)[0],
            }
        )
    print_measurement("Farkle-v0, compiled code cached", seconds["farkle"], "s")
    print_measurement("Pgx, compiled code cached", seconds["pgx"], "s")
    print_ratio("against Pgx", seconds["pgx"], seconds["farkle"], 2)


def main():
    with limit_cores(1):
        for run_benchmark in (benchmark_single, benchmark_vector, benchmark_pettingzoo, benchmark_states):
            run_benchmark()
    benchmark_threads()
    benchmark_start_up()
