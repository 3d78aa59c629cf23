"""Rendering a `State`, which consumes none of a game's randomness."""

from typing import Any

from farkle_env.core.state import State
from farkle_env.render.text import draw_text

__all__ = ["draw_text", "render_state"]


def render_state(state: State, mode: str | None, seat: int | None = None) -> Any:
    """Render a state.

    Args:
        state: The state.
        mode: `"ansi"`, `"human"` (which prints the `ansi` text), `"rgb_array"` or None.
        seat: The seat to label as the viewer's, if any.

    Returns:
        A string for `ansi`, a uint8 array of shape (height, 512, 3) for `rgb_array`, and otherwise None.
    """
    if mode == "rgb_array":
        from farkle_env.render.image import draw_image  # Pillow is slow to import

        return draw_image(state, seat)
    if mode == "human":
        print(draw_text(state, seat))
    return draw_text(state, seat) if mode == "ansi" else None
