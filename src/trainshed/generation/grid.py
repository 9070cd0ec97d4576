"""The picture of a generator's samples: a row for each class."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.plots import tick_labels
from trainshed.pictures import picture

MOST_ROWS = 30
COLUMNS = 10
INCHES_A_SAMPLE = 0.6


def plot_grid(samples: NDArray[np.uint8], titles: list[str], heading: str, path: Path) -> None:
    """`samples` has the axes class, sample, height, width and channel."""
    rows, columns, side = samples.shape[:3]
    gap = max(side // 16, 1)
    framed = np.pad(samples, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=255)
    sheet = np.concatenate([np.concatenate(row, axis=1) for row in framed])
    with picture(path, INCHES_A_SAMPLE * columns + 1.5, INCHES_A_SAMPLE * rows + 0.6) as figure:
        axes = figure.subplots()
        axes.imshow(sheet, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        axes.set_yticks(np.arange(rows) * (side + gap) + side / 2, tick_labels(titles)[:rows])
        axes.tick_params(length=0)
        axes.set(xticks=[], frame_on=False)
        figure.suptitle(heading)
