"""The captions and pip layouts that the text and image renderers share."""

from farkle_env.core.state import State

PIPS = {
    1: [(1, 1)],
    2: [(0, 0), (2, 2)],
    3: [(0, 0), (1, 1), (2, 2)],
    4: [(0, 0), (0, 2), (2, 0), (2, 2)],
    5: [(0, 0), (0, 2), (1, 1), (2, 0), (2, 2)],
    6: [(0, 0), (0, 2), (1, 0), (1, 2), (2, 0), (2, 2)],
}
"""The row and column of each pip, on a grid of three by three."""


def format_seat_names(state: State, viewer: int | None) -> list[str]:
    """Return a label for each seat, marking the seat `viewer`."""
    return [f"Player {seat}{' (you)' if seat == viewer else ''}" for seat in range(state.players)]


def format_heading(state: State) -> str:
    """Describe the round and the target."""
    if state.over:
        return "Game over"
    if state.players == 1:
        return f"Round {state.round + 1} of {state.rules.solo_rounds}"
    suffix = ", last round" if max(state.scores) >= state.rules.target else ""
    return f"Round {state.round + 1}, playing to {state.rules.target:,}{suffix}"


def format_turn(state: State, names: list[str]) -> str:
    """Describe the current turn, or the result of a finished game."""
    if not state.over:
        to_roll = f", {state.dice_left} to roll" if state.dice_left else ""
        return f"{names[state.player]}: {state.turn_points:,} set aside this turn{to_roll}"
    if state.players == 1:
        return f"Final score: {state.scores[0]:,}"
    winners = [name for name, share in zip(names, state.win_shares(), strict=True) if share]
    return f"Winner: {winners[0]}" if len(winners) == 1 else f"The win is shared by {len(winners)} players"


def format_farkles(count: int) -> str:
    """Describe a count of consecutive farkles."""
    return ("", "1 farkle", "2 farkles")[count]
