import importlib
import itertools
import pickle
import sys
from collections import Counter

import numpy as np
import pyspiel
import pytest
import yaml

from farkle_env import FarkleError, State
from farkle_env.envs import openspiel
from helpers import SHORT_RULES


@pytest.fixture
def rules_path(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(SHORT_RULES))
    return str(tmp_path / "rules.yaml")


@pytest.mark.parametrize("players", [1, 2, 4])
def test_random_sim_test_passes(players, rules_path):
    game = pyspiel.load_game("python_farkle", {"rules": rules_path, "players": players})
    assert isinstance(game, openspiel.FarkleGame) and game.num_players() == players
    pyspiel.random_sim_test(game, num_sims=2, serialize=True, verbose=False)


@pytest.mark.parametrize("dice_count", [1, 3, 6])
def test_chance_outcomes_match_enumerated_rolls(dice_count):
    state = pyspiel.load_game("python_farkle").create_state(State(dice_left=dice_count, turn_points=500))
    counts = Counter(" ".join(["roll", *sorted(roll)]) for roll in itertools.product("123456", repeat=dice_count))
    outcomes = {state.action_to_string(action): probability for action, probability in state.chance_outcomes()}
    assert outcomes == pytest.approx({roll: count / 6**dice_count for roll, count in counts.items()})


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        (State((1,), (700,), turn_points=300, round=9), [1_100]),
        (State((1,), (0, 9_900), player=1, turn_points=300), [-1, 1]),
        (State((1,), (0, 0, 0, 9_900), player=3, turn_points=300), [-1 / 3, -1 / 3, -1 / 3, 1]),
    ],
)
def test_final_bank_gives_returns_and_leaves_parent_unchanged(position, expected):
    state = pyspiel.load_game("python_farkle", {"players": position.players}).create_state(position)
    assert state.child(state.string_to_action("keep 1 and bank")).returns() == pytest.approx(expected)
    assert state.position == position == pickle.loads(pickle.dumps(state)).position
    np.testing.assert_array_equal(state.observation_tensor(0), position.observation(0))


def test_invalid_arguments_raise():
    game = pyspiel.load_game("python_farkle")
    for call, message in [
        (lambda: pyspiel.load_game("python_farkle", {"players": 9}), "players"),
        (lambda: pyspiel.load_game("python_farkle", {"rules": "lit"}), "lite"),
        (lambda: game.create_state(State(rules="kcd")), "expected a state"),
        (lambda: game.create_state(State((1, 2))).apply_action(2), "not legal"),
        (lambda: game.new_initial_state().apply_action(0), "are to be rolled"),
    ]:
        with pytest.raises(FarkleError, match=message):
            call()


def test_import_without_extra_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    monkeypatch.delitem(sys.modules, openspiel.__name__)
    with pytest.raises(ImportError, match=r"farkle-env\[openspiel\]"):
        importlib.import_module(openspiel.__name__)
