"""A figure that is saved as a picture, with users' text kept as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font

# Matplotlib's own font has no Chinese, Japanese or Korean. The others fill in where they are installed.
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS")


def can_draw(text: str) -> bool:
    """Whether the installed fonts have every character. Matplotlib would draw boxes, and warn of each."""
    fonts = [get_font(fontManager.findfont(font)) for font in _installed_fonts()]
    return all(any(font.get_char_index(ord(character)) for font in fonts) for character in text)


def _installed_fonts() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return [font for font in FONTS if font in installed]


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator[Figure]:
    # A `$` in a class name is not a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": _installed_fonts()}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # Its own labels are formulas.
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        figure.savefig(path, dpi=110)
