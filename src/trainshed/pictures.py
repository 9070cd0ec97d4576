"""A figure that is saved as a picture, with users' text kept as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

# Matplotlib's own font has no Chinese, Japanese or Korean. The others fill in where they are installed.
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS")


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator[Figure]:
    installed = {font.name for font in fontManager.ttflist}
    fonts = [font for font in FONTS if font in installed]
    # A `$` in a class name is not a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": fonts}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # Its own labels are formulas.
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        figure.savefig(path, dpi=110)
