"""Helpers for Matplotlib figures whose labels come from users' data."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.ticker import MaxNLocator

from trainshed.formatting import printable

# Matplotlib's own font has no Chinese, Japanese or Korean. The others fill in where they are installed.
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS")
MAX_PANELS = 4


@contextmanager
def saving_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this size in inches, and save it to `path` when the block ends."""
    # A `$` in a class name is not a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": _installed_fonts()}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # Its default labels are formulas.
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        figure.savefig(path, dpi=110)


def plot_curves(curves: dict[str, list[float]], kept_epoch: int, path: Path) -> None:
    """Plot each measure's curves, such as train_loss and val_loss, side by side."""
    panels: dict[str, list[str]] = {}
    for name in curves:
        panels.setdefault(re.sub(r"^(train|val)[_/]", "", name), []).append(name)
    measures = [measure for measure in panels if measure != "lr"][:MAX_PANELS] or list(panels)
    with saving_figure(path, 5 * len(measures), 3.8) as figure:
        for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
            for name in panels[measure]:
                steps = range(1, len(curves[name]) + 1)
                axes.plot(steps, curves[name], marker="o", markersize=4, label=shorten(name))
            if kept_epoch:
                axes.axvline(kept_epoch, color="grey", linestyle=":", label="kept epoch")
            axes.set(xlabel="epoch" if kept_epoch else "logged step", title=shorten(measure))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
            axes.legend()


def shorten(name: str, width: int = 22) -> str:
    """Fit a name into a plot's label. A character that no font has is escaped, as boxes all look alike."""
    text = "".join(each if can_render(each) else ascii(each)[1:-1] for each in printable(name))
    tail = width // 3  # Long names tend to differ at their ends.
    return text if len(text) <= width else f"{text[: width - tail - 1]}…{text[-tail:]}"


def tick_labels(names: list[str], width: int = 22) -> list[str]:
    """Shorten the names, and number those that would then look the same."""
    labels = [shorten(name, width) for name in names]
    counts = Counter(labels)
    return [f"{label} ({number})" if counts[label] > 1 else label for number, label in enumerate(labels, 1)]


def can_render(text: str) -> bool:
    """Return whether the installed fonts have every character. Matplotlib would draw boxes, and warn."""
    return all(ord(character) in _code_points() for character in text)


def _installed_fonts() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return [font for font in FONTS if font in installed]


@functools.cache
def _code_points() -> set[int]:
    return {code for font in _installed_fonts() for code in get_font(findfont(font)).get_charmap()}
