import numpy as np
import pytest

from farkle_env import Positions, State, load_rules
from farkle_env.core.potential import POTENTIAL_SCALE, compute_potentials
from helpers import sample_decision_states
from reference_game import list_keeps, to_reference_rules


def compute_reference_potential(state, seat):
    best_keep_points = max(list_keeps(to_reference_rules(state.rules), state.dice).values())
    turn_total = state.turn_points + best_keep_points if seat == state.player else 0
    lead = state.scores[seat] + turn_total - 500 - np.delete(state.scores, seat).mean()
    return 2 * lead / (0.4 * state.rules.target + abs(lead))


@pytest.mark.parametrize(("players", "rules"), [(2, "lite"), (3, "kcd"), (8, {"preset": "boxed", "target": 3_000})])
def test_potentials_match_reference(players, rules):
    states = sample_decision_states(load_rules(rules), players)
    expected = [[compute_reference_potential(state, seat) for seat in range(players)] for state in states]
    assert compute_potentials(Positions.of(states)) == pytest.approx(np.array(expected), abs=1 / POTENTIAL_SCALE)


def test_terminal_state_has_zero_potential():
    assert not compute_potentials(Positions.of([State(scores=(10_000, 3_000))])).any()
