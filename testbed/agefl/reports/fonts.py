"""The figures' font, and how wide a text is in it."""

import re
import textwrap
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

FONT_FAMILY = "DejaVu Sans"  # It comes with matplotlib.
FONT_SIZE_PT = 8
_MAX_CHARACTERS = 90
_SHORT_REMARK, _NO_BREAK = re.compile(r"\([^()]{1,18}\)"), "\N{NO-BREAK SPACE}"
"""Such as "(2 of 3 seeds)", which is kept on one line."""


@lru_cache(maxsize=4096)
def width_pt(text: str) -> float:
    """The width of a text's longest line."""
    font = FontProperties(family=FONT_FAMILY, size=FONT_SIZE_PT)
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n"))


def fitted(text: str, room_pt: float) -> str:
    """A label in lines that fit into a width, without the control characters that SVG refuses."""
    text = "".join(character if character.isprintable() else " " for character in text)
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}…{text[1 - _MAX_CHARACTERS // 2 :]}"
    characters, lines = len(text), text
    joined = _SHORT_REMARK.sub(lambda remark: remark[0].replace(" ", _NO_BREAK), text)
    while width_pt(lines) > room_pt and characters > 1:
        characters = min(characters - 1, int(characters * 1.1 * room_pt / width_pt(lines))) or 1
        lines = textwrap.fill(joined, characters).replace(_NO_BREAK, " ")
    return lines
