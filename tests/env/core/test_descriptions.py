import pytest

from farkle_env import Rules, State, load_rules

BASE_RULES = load_rules({"four_alike": 2_500})
CHANGED_VALUES = {"ending": "immediate", "ties": "first", "four_and_pair": True, "score_floor": -4_350}


@pytest.mark.parametrize("name", Rules.model_fields)
def test_rules_text_states_every_field(name):
    value = CHANGED_VALUES.get(name, 4_350)
    text = load_rules({**dict(BASE_RULES), name: value}).to_text()
    assert text != BASE_RULES.to_text()
    assert type(value) is not int or str(value) in text


def test_rules_text_omits_rules_not_in_force():
    lite, basic = load_rules("lite").to_text(2), load_rules("basic").to_text(2)
    for phrase in ("three pairs", "of a kind", "third farkle", "Banking needs"):
        assert phrase in lite and phrase not in basic
    assert "three 4s: 400" in basic and "five of a kind: 4 times" in lite
    assert "solo" not in lite and "10000" not in load_rules("lite").to_text(1)


def test_state_text():
    state = State((1, 4, 5), scores=(300, -500), player=1, turn_points=150, farkles=(0, 2), round=3)
    assert state.to_text().splitlines() == [
        "Round 4.",
        "Player 0: score 300",
        "Player 1 (you): score -500, farkles in a row 2",
        "Turn total: 150",
        "Roll: 1 4 5",
        "Legal moves:",
        "1. keep 1 and roll (+100 points)",
        "2. keep 5 and roll (+50 points)",
        "3. keep 1 5 and roll (+150 points)",
        "4. keep 1 5 and bank (+150 points)",
    ]
    assert State().to_text().endswith("Dice to roll: 6")
    assert State(scores=(10_000, 0)).to_text().startswith("The game is over.")
