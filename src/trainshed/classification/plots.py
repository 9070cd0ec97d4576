"""Pictures of a classifier's training and of its confusions."""

import functools
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from trainshed.artifacts import printable
from trainshed.pictures import FONTS, picture

MOST_CLASSES_DRAWN = 30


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


def plot_curves(curves: dict[str, list[float]], kept_epoch: int, path: Path) -> None:
    measures = [measure for measure in ("loss", "accuracy") if f"train_{measure}" in curves]
    with picture(path, 5 * len(measures), 3.8) as figure:
        for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
            for split in ("train", "val"):
                if values := curves.get(f"{split}_{measure}"):
                    axes.plot(range(1, len(values) + 1), values, marker="o", markersize=4, label=split)
            axes.axvline(kept_epoch, color="grey", linestyle=":", label="kept epoch")
            axes.set(xlabel="epoch", title=measure)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
            axes.legend()


def plot_confusion(confusion: NDArray[np.int64], names: list[str], path: Path) -> None:
    errors = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
    drawn = np.sort(np.argsort(-errors, kind="stable")[:MOST_CLASSES_DRAWN])
    counts = confusion[np.ix_(drawn, drawn)]
    shares = counts / np.maximum(confusion.sum(axis=1)[drawn, None], 1)
    of_all = tick_labels(names)
    labels = [of_all[index] for index in drawn]
    title = "Test examples by true and predicted class"
    if len(drawn) < len(names):
        title += f" (the {len(drawn)} most confused of {len(names)} classes)"
    side = 3.5 + 0.36 * len(drawn)
    with picture(path, side, side) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(drawn)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(drawn)), labels)
        axes.set(xlabel="predicted", ylabel="true")
        figure.suptitle(textwrap.fill(title, 42))  # Long names would push the axes' own out of the picture.
        for row, column in zip(*np.nonzero(counts), strict=True):
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink, size=8)
