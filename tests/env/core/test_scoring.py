import pytest
from hypothesis import given

import reference_game
from farkle_env import PRESETS, FarkleError, State, load_rules, score
from helpers import any_rules


def list_actual_keeps(rules, roll):
    state = State(scores=(0,), dice_left=len(roll), rules=rules).after_roll(roll)
    keeps = [move.keep for move in state.moves() if state.dice and not move.bank]
    assert len(keeps) == len(set(keeps))
    return {keep: score(keep, rules) for keep in keeps}


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_keeps_match_reference_for_every_roll(preset):
    reference_rules = reference_game.REFERENCE_PRESETS[preset]
    assert reference_game.to_reference_rules(load_rules(preset)) == reference_rules
    for dice in range(1, 7):
        for roll in reference_game.list_rolls(dice):
            assert list_actual_keeps(preset, roll) == reference_game.list_keeps(reference_rules, roll), roll


@given(any_rules)
def test_custom_rule_keeps_match_reference(rules):
    for roll in list(reference_game.list_rolls(6))[::11]:
        assert list_actual_keeps(rules, roll) == reference_game.list_keeps(
            reference_game.to_reference_rules(rules), roll
        )


def test_farkle_and_keep_counts_match_known_values():
    farkle_counts = [
        sum(
            probability * 6**dice
            for roll, probability in reference_game.list_rolls(dice).items()
            if not list_actual_keeps("lite", roll)
        )
        for dice in range(1, 7)
    ]
    assert farkle_counts == [4, 16, 60, 204, 600, 1_080]
    keeps_by_roll = [list_actual_keeps("lite", roll) for roll in reference_game.list_rolls(6)]
    assert len(set().union(*keeps_by_roll)) == 134
    assert max(map(len, keeps_by_roll)) == 15


@pytest.mark.parametrize(
    ("keep", "rules", "points"),
    [
        ((1, 2, 2, 2), "lite", 300),
        ((2, 2, 2, 2), "lite", 400),
        ((5, 5, 5, 5), "lite", 1_000),
        ((3, 3, 3, 3), "lite", 600),
        ((3, 3, 3, 3, 4, 4), {"four_and_pair": True}, 750),
        ((2, 2, 3, 3, 6, 6), "lite", 750),
        ((1, 1, 5, 5, 3, 3), "lite", 750),
        ((2, 2, 2, 3, 3, 3), "lite", 500),
        ((1, 1, 1, 1, 5, 5), "lite", 2_100),
        ((1, 1), "lite", 200),
        ((2, 2, 3, 3, 4, 6), "zilch", 500),
        ((1, 2, 3, 4, 5, 5), "kcd", 550),
    ],
)
def test_edge_case_keeps_score_expected_points(keep, rules, points):
    assert score(keep, rules) == points


@pytest.mark.parametrize("keep", [(), (2,), (1, 2), (3, 3, 3, 3, 4, 4), (0,), (7,), (1,) * 7, (1.0,), "15", None])
def test_invalid_keeps_are_rejected(keep):
    with pytest.raises(FarkleError):
        score(keep)
