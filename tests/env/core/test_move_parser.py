import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farkle_env import FarkleError, IllegalMoveError, Move, State, score
from helpers import ROOT, any_rules, sample_decision_states

STATE = State((1, 2, 2, 2, 5, 6), turn_points=200)
ROLL_1_5, BANK_1_5 = Move((1, 5)), Move((1, 5), True)
ROLL_ALL, BANK_ALL = Move((1, 2, 2, 2, 5)), Move((1, 2, 2, 2, 5), True)
THIRD_MOVE = STATE.moves()[2]


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize(
    ("texts", "move"),
    [
        (["1 5", "15", "5,1", " 1, 5 ", "keep 1 5", "k15r", "keep 1 5, roll", "\N{FULLWIDTH DIGIT ONE}5"], ROLL_1_5),
        (["1,5 bank", "15b", "BANK 1 5", "keep 1 5 and bank", "1 and 5, bank"], BANK_1_5),
        (["bank", "b", "all bank", "keep all and bank"], BANK_ALL),
        (["all", "roll", "a"], ROLL_ALL),
    ],
)
def test_typed_moves(texts, move, numbered):
    assert [STATE.parse_move(text, numbered=numbered) for text in texts] == [move] * len(texts)


@pytest.mark.parametrize(
    ("text", "move"),
    [
        ("I have 200 points and 6 dice. I'll keep the 1 and the 5, and then bank. Good luck!", BANK_1_5),
        ("I could keep 1 and roll, but it is safer to **keep 1 5 and bank**.", BANK_1_5),
        ("Keep 1 and 5 and roll the remaining 4 dice.", ROLL_1_5),
        ("keep 1 5, roll 4", ROLL_1_5),
        ("keep 1 5 and bank 350", BANK_1_5),
        ("Keep 1 5.\nBank.", BANK_1_5),
        ("Let me think.\nI will keep 1 and 5.", ROLL_1_5),
        ("That is enough, so I will bank.", BANK_ALL),
        ("I could keep 1 and roll, which is risky.\nbank", BANK_ALL),
        ("Some reasoning.\n\nFinal answer: 1 5 bank", BANK_1_5),
        ("<think>keep 1 and roll? move 1?</think>\nMove 3", THIRD_MOVE),
        ("1. keep 1 and roll\n2. keep 2 2 2 and roll\n\nThe best is move #3.", THIRD_MOVE),
        (f"3. {THIRD_MOVE} (+300 points)", THIRD_MOVE),
        (f"Move 3: {THIRD_MOVE}", THIRD_MOVE),
        (f"{THIRD_MOVE} (move 3)", THIRD_MOVE),
        ('{"move": 3}', THIRD_MOVE),
        ("The answer is $\\boxed{3}$.", THIRD_MOVE),
        ("<answer>3</answer>", THIRD_MOVE),
        ("word " * 10_000 + "move 3", THIRD_MOVE),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_move_is_read_from_end_of_reply(text, move):
    assert STATE.parse_move(text) == move


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "missing") for text in ["", "one", "keep", "I like dice.", "<think>move 3", "keep three 2s and bank"]),
        ("77", "from 1 to 6"),
        ("1 6", "must score"),
        ("keep 4 and roll", "the roll is 1 2 2 2 5 6"),
        ("5 b", "needs 300"),
        ("move 0", "numbered 1 to 13"),
        ("move 14", "numbered 1 to 13"),
        ("1 5 bank roll", "ambiguous"),
        ("all 1", "ambiguous"),
        ("5", "ambiguous"),
        ("Answer: 2", "ambiguous"),
        ("keep 1 5 bnak", "ambiguous"),
        ("keep 1 and two 2s and bank", "ambiguous"),
        ("keep 1 5 and roll or bank", "ambiguous"),
        ("move 1 or move 2", "ambiguous"),
        ("move 1 or 2", "ambiguous"),
        ("I could keep 1 and roll, but I will keep three 2s and roll", "ambiguous"),
        ("Move 1 is weak. Move 3, 300 points", "ambiguous"),
        ("move 1: keep 1 5 and bank", "ambiguous"),
        ("1. bank", "ambiguous"),
        ("Move 2 is better than move 3", "ambiguous"),
        ("I would not keep 1 5 and bank", "ambiguous"),
        ("Move 1 is risky, so it is better to bank", "ambiguous"),
        ("Keep 1 and roll. If that works, I will bank.", "ambiguous"),
        (STATE.to_text(), "ambiguous"),
        (None, "must be a str"),
    ],
)
def test_error_names_cause(text, cause):
    with pytest.raises(FarkleError, match=cause):
        STATE.parse_move(text)


@pytest.mark.parametrize("state", [State(), State(scores=(10_000, 0))])
def test_state_without_roll_has_no_move(state):
    with pytest.raises(FarkleError, match="no move to parse"):
        state.parse_move("1")


def test_ambiguous_range_is_rejected():
    assert STATE.parse_move("1-5") == ROLL_1_5
    with pytest.raises(FarkleError, match="ambiguous"):
        State((1, 2, 3, 4, 5), rules="kcd").parse_move("1-5")


def test_digits_are_faces_without_numbered_moves():
    assert STATE.parse_move("5", numbered=False) == Move((5,))
    for text in ("3", "move 3"):
        with pytest.raises(FarkleError):
            STATE.parse_move(text, numbered=False)


def test_bare_number_is_never_read_against_faces_of_roll():
    for state in [State((1, 1, 1, 5, 5, 5)), *sample_decision_states(count=60)]:
        for number, move in enumerate(state.moves(), 1):
            faces = sorted(map(int, str(number)))
            if all(faces.count(face) <= state.dice.count(face) for face in faces) and move != Move(tuple(faces)):
                with pytest.raises(FarkleError, match="ambiguous"):
                    state.parse_move(str(number))
            else:
                assert state.parse_move(str(number)) == move


@pytest.mark.parametrize("rules", ["lite", "kcd", "zilch"])
def test_each_listed_move_parses_to_itself(rules):
    for state in sample_decision_states(rules, count=20):
        lines = state.to_text().partition("Legal moves:\n")[2].splitlines()
        for number, (line, move) in enumerate(zip(lines, state.moves(), strict=True), 1):
            assert {state.parse_move(text) for text in (line, str(move), f"I choose move {number}.")} == {move}


@given(any_rules, st.lists(st.integers(1, 6), max_size=5))
def test_all_keeps_highest_scoring_dice(rules, faces):
    state = State([1, *faces], rules=rules)
    keep = state.parse_move("all").keep
    assert (score(keep, rules), len(keep)) == max((score(move.keep, rules), len(move.keep)) for move in state.moves())


@pytest.mark.parametrize(
    "unit", ["1 ", "keep ", ". ", "(", "and ", "not ", "if move 1 ", "\N{ARABIC LIGATURE JALLAJALALOUHOU}"]
)
def test_repetitive_text_is_rejected_quickly(unit):
    start = time.process_time()
    with pytest.raises(FarkleError):
        STATE.parse_move(unit * 100_000 + "x")
    assert time.process_time() - start < 1


def test_documented_replies():
    state, page = State((1, 3, 3, 5, 6, 6)), (ROOT / "docs/language-models.md").read_text()
    outcomes = []
    for row in page.partition("| Reply | Result |")[2].partition("\n\n")[0].splitlines():
        for text in re.findall("`(.*?)`", row):
            try:
                outcomes.append(state.moves().index(state.parse_move(text)) + 1)
            except FarkleError as error:
                outcomes.append("ambiguous" if "ambiguous" in str(error) else type(error))
    assert outcomes == [1, 3, 3, 2, *["ambiguous"] * 4, IllegalMoveError]
