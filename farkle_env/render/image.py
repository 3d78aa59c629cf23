"""Rendering a state as an RGB image."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from farkle_env._numba import Array
from farkle_env.core.state import State
from farkle_env.render.captions import PIPS, format_farkles, format_heading, format_seat_names, format_turn

_WIDTH, _MARGIN, _LINE_HEIGHT, _DIE_SIZE = 512, 24, 32, 64
_BACKGROUND, _FOREGROUND, _HIGHLIGHT, _BAR_BACKGROUND, _PIP_COLOR = (
    "#14513a",
    "#f6f3ea",
    "#f2c14e",
    "#0d3827",
    "#1c1c1c",
)
_OVERSAMPLING = 4


@functools.cache
def _draw_die(face: int) -> Image.Image:
    size = _DIE_SIZE * _OVERSAMPLING
    image = Image.new("RGB", (size, size), _BACKGROUND)
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((0, 0, size - 1, size - 1), size // 6, _FOREGROUND)
    for row, column in PIPS[face]:
        x, y, radius = size * (column + 1) / 4, size * (row + 1) / 4, size / 11
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), _PIP_COLOR)
    return image.reduce(_OVERSAMPLING)


@functools.lru_cache(maxsize=1_024)
def _rasterize_text(text: str) -> Image.Image:
    """Rasterize text as an alpha mask. Glyphs dominate a frame's cost, and most text repeats between frames."""
    font = ImageFont.load_default(18)
    mask = Image.new("L", (int(font.getlength(text)) + 1, _LINE_HEIGHT))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask


def draw_image(state: State, seat: int | None = None) -> Array:
    """Render a state as a uint8 array of shape (height, 512, 3), labelling `seat` as the viewer's."""
    # Video codecs require dimensions that are multiples of 16.
    image = Image.new("RGB", (_WIDTH, _LINE_HEIGHT * (state.players + 6)), _BACKGROUND)
    names = format_seat_names(state, seat)
    image.paste(_FOREGROUND, (_MARGIN, 16), _rasterize_text(format_heading(state)))
    bar_maximum = max(1_000 * state.rules.solo_rounds if state.players == 1 else state.rules.target, *state.scores)
    for index, (name, points) in enumerate(zip(names, state.scores, strict=True)):
        top = 24 + _LINE_HEIGHT * (index + 1)
        color = _HIGHLIGHT if index == state.player and not state.over else _FOREGROUND
        score_text = _rasterize_text(f"{points:,}")
        image.paste(color, (_MARGIN, top), _rasterize_text(name))
        image.paste(color, (230 - score_text.width, top), score_text)
        image.paste(_BAR_BACKGROUND, (244, top + 5, 404, top + 17))
        image.paste(color, (244, top + 5, 244 + 160 * max(points, 0) // bar_maximum, top + 17))
        image.paste(color, (416, top), _rasterize_text(format_farkles(state.farkles[index])))
    top = _LINE_HEIGHT * (state.players + 2)
    image.paste(_FOREGROUND, (_MARGIN, top), _rasterize_text(format_turn(state, names)))
    for index, face in enumerate(state.dice):
        image.paste(_draw_die(face), (_MARGIN + index * (_DIE_SIZE + 16), top + 40))
    return np.array(image)
