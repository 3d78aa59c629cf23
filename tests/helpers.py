import sys
import time
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from farkle_env import PRESETS, State, load_rules

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"
FARKLE_COMMAND = [sys.executable, "-m", "farkle_agents"]
SHORT_RULES = {"target": 2_000, "score_floor": -500}
ENDINGS = ("finish_round", "immediate", "last_chance")


any_rules = st.fixed_dictionaries(
    {"preset": st.sampled_from(list(PRESETS)), "target": st.sampled_from([50, 500, 1_500, 3_000])},
    optional={
        "ending": st.sampled_from(ENDINGS),
        "ties": st.sampled_from(["shared", "first"]),
        "min_bank": st.sampled_from([0, 150, 350]),
        "opening_minimum": st.sampled_from([0, 500]),
        "farkle_penalty": st.sampled_from([0, 50, 300]),
        "score_floor": st.sampled_from([0, -100, -1_000]),
        "solo_rounds": st.integers(1, 6),
        "single_five": st.sampled_from([50, 150]),
        "four_alike": st.sampled_from([0, 300, "x3"]),
        "two_triples": st.sampled_from([0, 2_500]),
        "low_straight": st.sampled_from([0, 500]),
        "nothing_to_score": st.sampled_from([0, 500]),
    },
).map(load_rules)


def sample_legal_actions(masks, rng):
    """Sample a legal action uniformly from each mask."""
    return (rng.random(np.shape(masks)) * masks + masks).argmax(axis=-1)


def roll_dice(state, rng):
    return state.after_roll(rng.integers(1, 7, state.dice_left))


def sample_decision_states(rules="lite", players=2, count=100, seed=0):
    """Sample states with rolled dice, from games of a policy that mostly plays the last legal move."""
    rng, states = np.random.default_rng(seed), []
    while len(states) < count:
        state = State(scores=(0,) * players, rules=rules)
        while not state.over:
            if state.dice:
                states.append(state)
                moves = state.moves()
                state = state.after(moves[-1] if rng.random() < 0.7 else moves[rng.integers(len(moves))])
            else:
                state = roll_dice(state, rng)
    return [states[index] for index in sorted(rng.choice(len(states), count, replace=False))]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(0.01)
