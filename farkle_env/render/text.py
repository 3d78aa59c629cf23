"""Rendering a state as plain text."""

from collections.abc import Sequence

from farkle_env.core.state import State
from farkle_env.render.captions import PIPS, format_farkles, format_heading, format_seat_names, format_turn


def draw_dice(dice: Sequence[int]) -> str:
    """Render dice side by side as ASCII art."""
    edge = " ".join("+-------+" for _ in dice)
    rows = [
        " ".join(f"| {' '.join('o' if (row, column) in PIPS[face] else ' ' for column in range(3))} |" for face in dice)
        for row in range(3)
    ]
    return "\n".join([edge, *rows, edge])


def draw_text(state: State, seat: int | None = None, names: Sequence[str] | None = None) -> str:
    """Render a state as text, with the players' `names`, or with `seat` labelled as the viewer's."""
    labels = list(names or format_seat_names(state, seat))
    width = max(map(len, labels))
    lines = [format_heading(state)]
    for index, label in enumerate(labels):
        marker = ">" if index == state.player and not state.over else " "
        lines.append(
            f"{marker} {label:<{width}} {state.scores[index]:>8,}  {format_farkles(state.farkles[index])}".rstrip()
        )
    lines.append(format_turn(state, labels))
    if state.dice:
        lines.append(draw_dice(state.dice))
    return "\n".join(lines) + "\n"
