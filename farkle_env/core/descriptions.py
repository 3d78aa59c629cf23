"""The rules and states in plain English, for prompts."""

from farkle_env.core.dice import FACES
from farkle_env.core.rules import Rules
from farkle_env.core.scoring import score
from farkle_env.core.state import State

_ENDINGS = {
    "finish_round": "Once a player has a score of {} or more, the round is completed and the highest score wins.",
    "immediate": "The first player to reach a score of {} or more wins.",
    "last_chance": "Once a player has a score of {} or more, every other player has one last turn, and the "
    "highest score wins.",
}
_TIE_RULES = {"shared": "Equal top scores share the win.", "first": "Of equal top scores, the earliest wins."}


def describe_rules(rules: Rules, players: int | None) -> str:
    """Implement `Rules.to_text`."""
    lines = [
        "Farkle is a dice game. A turn starts with a roll of six dice. From each roll you keep one or more dice, all "
        "of which must score, and add their points to the turn total. Dice from different rolls never combine.",
        "Then you roll the remaining dice (all six if none remain), or bank: the turn total is added to your score, "
        "and your turn ends.",
        "A roll in which nothing scores is a farkle: your turn ends, and the turn total is lost.",
        "Points:",
        *(f"- {name}: {_describe_points(points)}" for name, points in _list_combinations(rules).items() if points),
    ]
    if rules.min_bank:
        lines.append(f"Banking needs a turn total of {rules.min_bank} or more.")
    if rules.opening_minimum > rules.min_bank:
        lines.append(f"While your score is 0 or less, banking needs a turn total of {rules.opening_minimum} or more.")
    if rules.farkle_penalty:
        lines.append(
            f"Your third farkle in a row costs {rules.farkle_penalty} points, down to a score of {rules.score_floor}. "
            "The count then restarts, as it does when you bank."
        )
    if players != 1:
        lines.append(f"{_ENDINGS[rules.ending].format(rules.target)} {_TIE_RULES[rules.ties]}")
    if players in (None, 1):
        lines.append(f"A solo game has {rules.solo_rounds} turns, and its goal is the highest possible score.")
    return "\n".join(lines)


def _list_combinations(rules: Rules) -> dict[str, int | str]:
    return {
        "each 1": rules.single_one,
        "each 5": rules.single_five,
        **{f"three {face}s": score((face,) * 3, rules) for face in FACES},
        "four of a kind": rules.four_alike,
        "five of a kind": rules.five_alike,
        "six of a kind": rules.six_alike,
        "1 2 3 4 5 6": rules.straight,
        "1 2 3 4 5": rules.low_straight,
        "2 3 4 5 6": rules.high_straight,
        "three pairs of different faces": rules.three_pairs,
        "four of a kind and a pair": rules.three_pairs * rules.four_and_pair,
        "two triples": rules.two_triples,
        "a roll of six dice in which nothing else scores": rules.nothing_to_score,
    }


def _describe_points(points: int | str) -> str:
    return f"{points[1:]} times the points of three" if isinstance(points, str) else str(points)


def describe_state(state: State) -> str:
    """Implement `State.to_text`."""
    lines = ["The game is over." if state.over else f"Round {state.round + 1}."]
    for seat, (points, farkles) in enumerate(zip(state.scores, state.farkles, strict=True)):
        label = " (you)" if seat == state.player and not state.over else ""
        streak = f", farkles in a row {farkles}" if farkles and state.rules.farkle_penalty else ""
        lines.append(f"Player {seat}{label}: score {points}{streak}")
    if state.dice_left:
        lines += [f"Turn total: {state.turn_points}", f"Dice to roll: {state.dice_left}"]
    if state.dice:
        lines += [f"Turn total: {state.turn_points}", f"Roll: {' '.join(map(str, state.dice))}", "Legal moves:"]
        for number, move in enumerate(state.moves(), 1):
            lines.append(f"{number}. {move} (+{score(move.keep, state.rules)} points)")
    return "\n".join(lines)
