"""The figures' font, and how wide a text is in it."""

import io
import re
import textwrap
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

import matplotlib
from matplotlib.font_manager import FontEntry, FontProperties, fontManager
from matplotlib.textpath import text_to_path

from agefl.runfolder.folder import write
from agefl_sim.errors import RunError

FONT_SIZE_PT = 8
_COMMON_FAMILY = "DejaVu Sans Common"
_COMMON_CHARACTERS = (range(0x20, 0x100), range(0x391, 0x3CA), [ord(c) for c in "−–…∞"])
_MAX_CHARACTERS = 90
_SHORT_REMARK, _NO_BREAK = re.compile(r"\([^()]{1,18}\)"), "\N{NO-BREAK SPACE}"
"""Such as "(2 of 3 seeds)", which is kept on one line."""


@cache
def font_families() -> list[str]:
    """DejaVu Sans, after a copy of it that has only the common characters.

    Each PDF embeds the glyphs that it uses. Picking them out of the whole font takes as long as
    the rest of the drawing, so a small copy is made once, and kept in matplotlib's cache.
    """
    path = Path(matplotlib.get_cachedir(), f"agefl-common-{matplotlib.__version__}.ttf")
    with suppress(RunError):  # Without the copy, drawing is only slower.
        if not path.exists():
            write(path, _common_part_of_the_font())
        fontManager.ttflist.append(
            FontEntry(str(path), name=_COMMON_FAMILY, weight=400, size="scalable")
        )
        return [_COMMON_FAMILY, "sans-serif"]
    return ["sans-serif"]


def _common_part_of_the_font() -> bytes:
    from fontTools import subset  # type: ignore[import-untyped]

    options = subset.Options(layout_features=[], legacy_kern=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "GSUB", "GPOS", "GDEF", "MATH"]
    subsetter, content = subset.Subsetter(options), io.BytesIO()
    subsetter.populate(unicodes=chain(*_COMMON_CHARACTERS))
    whole = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    with subset.load_font(whole, options) as font:
        subsetter.subset(font)
        font.save(content)
    return content.getvalue()


@lru_cache(maxsize=4096)
def width_pt(text: str) -> float:
    """The width of a text's longest line."""
    font = FontProperties(family=font_families(), size=FONT_SIZE_PT)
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
