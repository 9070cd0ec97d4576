"""A figure that is saved as an image, with users' text kept as text."""

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font

from trainshed.formatting import printable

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
def saving_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    # A `$` in a class name is not a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": _installed_fonts()}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # Its own labels are formulas.
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        figure.savefig(path, dpi=110)


def shorten(name: str, width: int = 22) -> str:
    """For a plot. A character that no font here has is spelled by its number: boxes all look alike."""
    text = "".join(each if ord(each) in _drawable() else ascii(each)[1:-1] for each in printable(name))
    tail = width // 3  # Long names tend to differ at their ends.
    return text if len(text) <= width else f"{text[: width - tail - 1]}…{text[-tail:]}"


def tick_labels(names: list[str], width: int = 22) -> list[str]:
    """Those that shortening makes alike get their place in `names` too."""
    labels = [shorten(name, width) for name in names]
    counts = Counter(labels)
    return [f"{label} ({place})" if counts[label] > 1 else label for place, label in enumerate(labels, 1)]


@functools.cache
def _drawable() -> set[int]:
    fonts = {font.name for font in fontManager.ttflist}.intersection(FONTS)
    return {code for font in fonts for code in get_font(findfont(font)).get_charmap()}
