"""The prepared splits of a table, and the digests by which its rows are known."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trainshed.cache.digests import bytes_digest, digest_of, file_digest
from trainshed.records import Dataset, Split
from trainshed.serving.columns import as_text


def frame_file(folder: Path, split: Split) -> Path:
    return folder / f"{split}.parquet"


def open_frame(dataset: Dataset, split: Split) -> pd.DataFrame:
    """Return a split with all the source's columns. A champion may need one that today's model ignores."""
    return pd.read_parquet(frame_file(dataset.folder, split))


def example_digests(table: pd.DataFrame, files: Collection[str] = ()) -> list[str]:
    """Digest each row's cells, whatever their types and the columns' order.

    The columns in `files` hold paths, and stand for those files' content.
    """
    columns = [_cell_texts(table[name], name in files) for name in sorted(table.columns)]
    return [
        bytes_digest("\x1f".join(row).encode(errors="replace"))[:32] for row in zip(*columns, strict=True)
    ]


def _cell_texts(column: pd.Series, holds_files: bool) -> Any:
    if column.dtype == object:  # Its cells may be lists, which cannot be told apart by hashing.
        column = column.map(_plain, na_action="ignore")
    codes, values = pd.factorize(column)
    texts = [file_digest(Path(value)) if holds_files else as_text(value) for value in values]
    return np.array([*texts, ""], object).take(codes)  # An empty cell has the code -1.


def _plain(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return bytes_digest(cell)
    if isinstance(cell, np.ndarray | list | tuple):
        return digest_of([as_text(_plain(each)) for each in cell])
    return as_text(cell)
