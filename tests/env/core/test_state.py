import copy
import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference_game
from farkle_env import FarkleError, IllegalMoveError, Move, Positions, State, observation_names
from helpers import any_rules, sample_decision_states


@given(any_rules, st.integers(1, 8), st.integers(0, 2**32))
def test_complete_games_match_reference(rules, players, seed):
    rng = np.random.default_rng(seed)
    state = State(scores=(0,) * players, rules=rules)
    game = reference_game.ReferenceGame(reference_game.to_reference_rules(rules), players)
    while not game.over:
        if game.dice:
            assert sorted(state.moves()) == sorted(game.list_moves())
            moves = sorted(game.list_moves(), key=lambda move: move[1])
            keep, bank = moves[-1 if rng.random() < 0.5 else rng.integers(len(moves))]
            state = state.after(Move(keep, bank))
            game.apply_move(keep, bank)
        else:
            dice = rng.integers(1, 7, game.dice_left).tolist()
            state = state.after_roll(dice)
            game.apply_roll(dice)
        assert reference_game.get_state_tuple(state) == game.to_tuple()
    assert state.win_shares() == game.get_win_shares()
    assert state.moves() == [Move((), False)]


@pytest.mark.parametrize("dice", range(1, 7))
def test_outcomes_have_exact_probabilities(dice):
    assert dict(State(dice_left=dice).outcomes()) == {
        roll: float(probability) for roll, probability in reference_game.list_rolls(dice).items()
    }


def test_state_is_immutable_hashable_and_serializable():
    for state in sample_decision_states({"preset": "boxed", "target": 1_000}, players=3, count=30):
        copies = [State.from_json(state.to_json()), pickle.loads(pickle.dumps(state)), copy.deepcopy(state)]
        assert len({state, dataclasses.replace(state), *copies}) == 1
        assert all(clone.moves() == state.moves() for clone in copies)
    with pytest.raises(AttributeError):
        state.player = 1


def test_compact_actions_round_trip_through_moves():
    state = State(dice=(1, 1, 1, 2, 5, 5))
    moves = {action: state.move_of(action, "compact") for action in np.flatnonzero(state.action_mask("compact"))}
    assert moves == {
        0: Move((1, 1, 1, 5, 5), True),
        1: Move((1,)),
        2: Move((1, 1)),
        3: Move((1, 1, 1)),
        4: Move((1, 1, 1, 5)),
        5: Move((1, 1, 1, 5, 5)),
    }
    assert [state.action_of(move, "compact") for move in moves.values()] == list(moves)
    with pytest.raises(FarkleError, match="no compact action"):
        state.action_of(Move((5,)), "compact")


def test_batch_encodes_moves_as_canonical_actions():
    positions = Positions.of([State(dice=(1, 1, 5), turn_points=300)] * 3)
    moves = np.array([0b010, 0b110, 0b1000111])
    assert positions.encode_moves(moves, "keeps").tolist() == [0b001, 0b101, 0b1000111]
    assert positions.encode_moves(np.array([0b010, 0b011, 0b1000111]), "compact").tolist() == [1, 2, 0]
    with pytest.raises(FarkleError, match="no compact action stands for the keeps action 6"):
        positions.encode_moves(moves, "compact")


def test_mask_lists_canonical_keeps_and_equivalent_keeps_are_accepted():
    state = State(dice=(1, 1, 3))
    assert np.flatnonzero(state.action_mask()).tolist() == [0b001, 0b011]
    assert state.move_of(0b010) == Move((1,))


def test_observation_entries_match_names():
    state = State((1, 1, 3, 5), (10_200, 4_000, 500), 1, 150, (0, 2, 1))
    actual = {name: value for name, value in zip(observation_names(3), state.observation(), strict=True) if value}
    assert actual == pytest.approx(
        {
            "count_1": 2 / 6,
            "count_3": 1 / 6,
            "count_5": 1 / 6,
            "dice_4": 1,
            "keep_1": 0.1,
            "keep_2": 0.2,
            "keep_3": 0.25,
        }
        | {"turn_points": 0.15, "bank_points": 0.4, "score_0": 0.4, "score_1": 0.05, "score_2": 1.02}
        | {"farkles_0": 1, "farkles_1": 0.5, "seat": 0.5, "last_round": 1, "turns_to_come": 0.5}
    )


@given(st.integers(1, 20_000), st.integers(0, 2_000_000), st.integers(0, 2_000_000))
def test_observation_entries_equal_rounded_quotients(target_units, score_units, turn_units):
    target, points, turn_points = 50 * target_units, 50 * score_units, 50 * turn_units
    state = State((5,), (points, 0), 1, turn_points, rules={"target": target, "min_bank": 0})
    actual = dict(zip(observation_names(), state.observation(), strict=True))
    expected = np.float32([turn_points / 1_000, (turn_points + 50) / 1_000, points / target])
    assert [actual[name] for name in ("turn_points", "bank_points", "score_1")] == list(expected)


@given(any_rules, st.integers(1, 8))
def test_state_round_trips_through_observation(rules, players):
    states = sample_decision_states(rules, players, count=10)
    actual = Positions.from_observations([state.observation() for state in states], rules, players).states()
    assert actual == [state if players == 1 else dataclasses.replace(state, round=0) for state in states]


@pytest.mark.parametrize(
    ("move", "reason"),
    [
        (Move((1, 2)), "must score"),
        (Move((1, 1)), "the roll is 1 2 5"),
        (Move((1, 5), True), "banking needs 300"),
        (Move(()), "at least one die"),
        (3, "must be a Move"),
    ],
)
def test_illegal_move_error_names_reason(move, reason):
    with pytest.raises(IllegalMoveError, match=reason):
        State(dice=(1, 2, 5)).after(move)


@pytest.mark.parametrize(
    "fields",
    [
        {"dice": (1, 7)},
        {"dice": (1.0, 5)},
        {"dice": (True, 5)},
        {"dice": (2, 3)},
        {"dice": (1,) * 7},
        {"dice": (1,), "dice_left": 3},
        {"dice_left": 0},
        {"scores": ()},
        {"scores": (0,) * 9},
        {"scores": (25, 0)},
        {"scores": (-3_000, 0)},
        {"scores": (2**31 - 48, 0)},
        {"scores": (0.0, 0)},
        {"scores": (0, 10_000), "player": 1},
        {"scores": (10_000, 0), "dice": (1,)},
        {"scores": (0,), "round": 11},
        {"player": 2},
        {"farkles": (3, 0)},
        {"farkles": (0,)},
        {"turn_points": -50},
    ],
    ids=str,
)
def test_invalid_states_are_rejected(fields):
    with pytest.raises(FarkleError):
        State(**fields)


def test_solo_win_share_is_one_for_negative_score():
    assert State(scores=(-500,), round=10).win_shares() == (1.0,)


@pytest.mark.parametrize(("version", "message"), [(2, "has format 2"), (0, "has format 0"), (None, "has format None")])
def test_unsupported_format_version_is_rejected(version, message):
    with pytest.raises(FarkleError, match=message):
        State.from_dict(State().to_dict() | {"format": version})


def test_stored_rules_are_never_read_as_path(tmp_path):
    (tmp_path / "rules.yaml").write_text("target: 500")
    for path in (tmp_path / "rules.yaml", str(tmp_path / "rules.yaml")):
        with pytest.raises(FarkleError, match="unknown preset"):
            State.from_dict(State().to_dict() | {"rules": path})
