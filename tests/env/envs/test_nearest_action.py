import gymnasium as gym
import numpy as np
import pytest

import farkle_env
from farkle_env import AllSeatsEnv, Move, State
from farkle_env.wrappers import ExactInfo
from helpers import SHORT_RULES, sample_decision_states
from reference_game import list_keeps, to_reference_rules

pytestmark = pytest.mark.filterwarnings("error:An illegal action")


def list_legal_actions(state, actions):
    keeps, rules = list_keeps(to_reference_rules(state.rules), state.dice), state.rules
    deficit = max(rules.min_bank, rules.opening_minimum * (state.scores[state.player] <= 0)) - state.turn_points
    if actions == "compact":
        return sorted({len(keep) for keep in keeps} | ({0} if max(keeps.values()) >= deficit else set()))
    points = {
        bits: keeps.get(tuple(face for index, face in enumerate(state.dice) if bits >> index & 1))
        for bits in range(1 << len(state.dice))
    }
    rolling = [bits for bits in points if points[bits]]
    return rolling + [64 + bits for bits in rolling if points[bits] >= deficit]


def find_reference_action(action, legal_actions, actions):
    if actions == "compact":
        return min(legal_actions, key=lambda candidate: abs(candidate - action))
    return min(legal_actions, key=lambda candidate: ((candidate ^ action) >= 64, (candidate ^ action).bit_count()))


@pytest.mark.parametrize(("actions", "action_count"), [("compact", 7), ("keeps", 128)])
@pytest.mark.parametrize("rules", ["lite", "boxed", "zilch"])
def test_every_action_plays_as_reference_action(rules, actions, action_count):
    options = {"num_envs": action_count, "rules": rules, "actions": actions}
    env, reference = (gym.make_vec("Farkle-v0", illegal_action=name, **options) for name in ("nearest", "raise"))
    for state in sample_decision_states(rules, count=40):
        legal_actions = list_legal_actions(state, actions)
        for reset_env in (env, reference):
            reset_env.reset(seed=0, options={"state": state})
        info = env.step(np.arange(action_count))[4]
        reference.step([find_reference_action(action, legal_actions, actions) for action in range(action_count)])
        assert env.states == reference.states
        assert np.flatnonzero(~info["illegal_action"]).tolist() == legal_actions


def test_every_interface_plays_nearest_action():
    options = {"state": State((1, 1, 2, 3)), "dice": [(5, 6)]}
    expected = options["state"].after(Move((1, 1))).after_roll((5, 6))
    arguments = {"actions": "compact", "illegal_action": "nearest"}
    single, batch, aec = gym.make("Farkle-v1").unwrapped, AllSeatsEnv(**arguments), farkle_env.aec_env(**arguments)
    for env in (single, batch, aec):
        env.reset(options=options)
    assert single.step(6)[4]["illegal_action"]
    batch.step([6])
    aec.step(6)
    assert single.state == batch.states[0] == aec.position == expected and aec.infos["player_0"]["illegal_action"]


def test_game_without_decision_accepts_any_action():
    env = gym.make("FarkleSolo-v0", rules={"solo_rounds": 1}, illegal_action="nearest")
    env.reset(options={"dice": [(2, 2, 3, 3, 4, 6)]})
    assert env.step(77)[2]


def test_regret_is_that_of_played_action():
    env, regrets = ExactInfo(gym.make("Farkle-v1", rules=SHORT_RULES)), []
    for action in (2, 6):
        env.reset(options={"state": State((1, 1, 2), turn_points=1_000, rules=SHORT_RULES)})
        regrets.append(env.step(action)[4]["regret"])
    assert regrets[0] == regrets[1] > 0
