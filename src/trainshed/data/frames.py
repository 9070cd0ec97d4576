"""The prepared splits of a table, the kinds of its columns, and the digests by which its rows are known."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.cache.digests import bytes_digest, digest_of, file_digest
from trainshed.data.manifest import MANIFEST, TWIN, Manifest
from trainshed.data.prepared import READER_FILE
from trainshed.records import SPLITS, Dataset, Split
from trainshed.serving.columns import as_text

Kind = Literal["number", "date", "boolean", "category", "text", "other"]

CHUNK_CELLS = 250_000
MIN_DISTINCT_TEXT = 0.9  # A column in which a larger fraction of the cells differ holds no categories.
# The number of equal rows that independent columns would give. Real ones go together, and give far more.
MIN_EXPECTED_TWINS = 0.01


def frame_file(folder: Path, split: Split) -> Path:
    return folder / f"{split}.parquet"


def open_frame(dataset: Dataset, split: Split) -> pd.DataFrame:
    """Return a split with all the source's columns. A champion may need one that today's model ignores."""
    return pd.read_parquet(frame_file(dataset.folder, split))


def join_splits(dataset: Dataset, out: Path) -> Dataset:
    """Write a data set whose training split has all the rows of `dataset`."""
    table = pd.concat([open_frame(dataset, split) for split in SPLITS], ignore_index=True)
    manifest = Manifest.read(dataset.folder / MANIFEST)
    for split in SPLITS:
        (table if split == "train" else table[:0]).to_parquet(frame_file(out, split))
    rows = [row._replace(split="train") for row in manifest.used_in(*SPLITS)]
    Manifest(rows, manifest.classes).write(out / MANIFEST)
    shutil.copyfile(dataset.folder / READER_FILE, out / READER_FILE)
    digest, sizes = digest_of([dataset.digest, "joined"]), dict.fromkeys(SPLITS, 0) | {"train": len(table)}
    return dataset.model_copy(update={"digest": digest, "fit_digest": digest, "sizes": sizes})


def column_kind(column: pd.Series) -> Kind:
    kinds: dict[str, Kind] = {"i": "number", "u": "number", "f": "number", "M": "date", "b": "boolean"}
    if column.dtype.kind in kinds:
        return kinds[column.dtype.kind]
    held = pd.api.types.infer_dtype(column)
    if held in ("string", "categorical"):
        return "text" if column.nunique() > MIN_DISTINCT_TEXT * column.count() else "category"
    return "boolean" if held == "boolean" else "other"


def example_digests(table: pd.DataFrame, files: Collection[str] = ()) -> list[str]:
    """Digest each row's cells, whatever their types and the columns' order.

    The columns in `files` hold paths, and stand for those files' content.
    """
    digests, step = [], CHUNK_CELLS // table.shape[1] + 1
    for start in range(0, len(table), step):
        chunk = table.iloc[start : start + step]
        columns = [_cell_texts(chunk[name], name in files) for name in sorted(table.columns)]
        rows = zip(*columns, strict=True)
        digests += [bytes_digest("\x1f".join(row).encode(errors="replace"))[:32] for row in rows]
    return digests


def tell_twins_apart(features: pd.DataFrame, digests: list[str], targets: list[str]) -> list[str]:
    """Give rows that are equal by chance digests of their own. Copies keep one, and so share a split.

    A table of a few common values repeats its rows as a matter of course, and so will the data in service.
    """
    stems = pd.Series(pd.factorize(np.array(digests, object))[0])
    sizes = stems.map(stems.value_counts()).to_numpy()
    if not len(rows := np.flatnonzero(sizes > 1)):
        return digests

    def frequency(column: pd.Series) -> NDArray[np.float64]:
        codes = pd.factorize(_hashable(column), use_na_sentinel=False)[0]
        counts = np.bincount(codes)
        # Among many values, the twins themselves are no evidence that theirs is a common one.
        own = sizes[rows] if len(counts) ** 2 > len(codes) else 0
        return np.asarray((counts[codes[rows]] - own).clip(0) / len(codes))

    expected = np.full(len(rows), float(len(digests)))
    for _, column in features.items():
        expected *= frequency(column)
    twins = pd.DataFrame({"stem": stems[rows], "target": [targets[row] for row in rows]})
    # Twins that also share a rare target, such as an amount, are copies after all.
    is_likely = expected * frequency(pd.Series(targets)) >= MIN_EXPECTED_TWINS
    twins["count"] = twins.groupby(["stem", "target"]).cumcount() * is_likely
    twins = twins[expected >= MIN_EXPECTED_TWINS]
    twins["mark"] = [digest_of([digests[row], *rest])[:12] for row, _, *rest in twins.itertuples()]
    # One of them keeps the plain digest, so that a row does not change its split when a twin arrives.
    others = twins[twins["mark"] != twins.groupby("stem")["mark"].transform("min")]
    marked = list(digests)
    for row, mark in others["mark"].items():
        marked[row] += TWIN + mark
    return marked


def _cell_texts(column: pd.Series, holds_files: bool) -> Any:
    codes, values = pd.factorize(_hashable(column))
    texts = [file_digest(Path(value)) if holds_files else as_text(value) for value in values.tolist()]
    return np.array([*texts, ""], object).take(codes)  # An empty cell has the code -1.


def _hashable(column: pd.Series) -> pd.Series:
    return column.map(_plain, na_action="ignore") if column.dtype == object else column


def _plain(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return bytes_digest(cell)
    if isinstance(cell, np.ndarray | list | tuple):
        return digest_of([as_text(_plain(each)) for each in cell])
    return as_text(cell)
