"""A table's profile: each column's kind, gaps, scale and distribution, which a version keeps.

A model is handed on, so the profile has only rounded quantiles, and digests in place of categories.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from trainshed.cache.digests import digest_of
from trainshed.data.frames import Kind, column_kind
from trainshed.serving.columns import as_text

MAGNITUDE_QUANTILES = (0.01, 0.05, 0.5, 0.95, 0.99)
BINS, MAX_CATEGORIES = 10, 30
MIN_SHARED_ROWS = 5  # A rarer value could tell of one row.


class ColumnProfile(BaseModel):
    kind: Kind
    filled: float  # The fraction of its cells.
    magnitudes: list[float] = []  # The MAGNITUDE_QUANTILES of its numbers other than 0.
    edges: list[float] = []  # Between the bins of its numbers, or of its texts' lengths.
    categories: list[str] = []
    folded: list[str] = []  # The same, without case, spaces, dashes and underscores.
    counts: list[int] = []  # In each bin or category, then in all others, and last of the empty cells.

    @classmethod
    def of(cls, column: pd.Series, is_class: bool = False) -> "ColumnProfile":
        profile = cls(kind=column_kind(column), filled=column.notna().mean())
        if is_class or profile.kind in ("category", "boolean"):
            sizes = column.value_counts()
            common = sorted(
                sizes.index[sizes >= MIN_SHARED_ROWS], key=lambda each: (-sizes[each], _digest(each))
            )
            profile.categories = list(map(_digest, common[:MAX_CATEGORIES]))
            profile.folded = [] if is_class else list(map(_folded, common[:MAX_CATEGORIES]))
        elif profile.kind in ("number", "text") and len(values := finite(profile.measure(column))):
            profile.edges = sorted(set(_rounded(np.quantile(values, np.arange(1, BINS) / BINS), 5)))
            if profile.kind == "number" and values.any():
                profile.magnitudes = _rounded(np.quantile(abs(values[values != 0]), MAGNITUDE_QUANTILES), 3)
        profile.counts = profile.count(column).tolist()
        return profile

    @property
    def is_continuous(self) -> bool:
        """Whether it holds numbers of which none is common, 0 included."""
        return self.kind == "number" and len(self.edges) == BINS - 1

    def measure(self, column: pd.Series) -> NDArray[np.float64]:
        values = column.astype("string").str.len() if self.kind == "text" else column
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))

    def count(self, column: pd.Series) -> NDArray[np.int64]:
        """Return how many cells of a column of this kind fall into each of this profile's bins."""
        filled = column.dropna()
        bins = np.zeros(len(filled), np.int64)
        if self.edges:
            bins = np.searchsorted(self.edges, self.measure(filled))
        elif self.categories:
            codes, values = pd.factorize(filled)
            known = {digest: number for number, digest in enumerate(self.categories)}
            bins = np.array([known.get(_digest(value), len(known)) for value in values], np.int64)[codes]
        counts = np.bincount(bins, minlength=len(self.edges or self.categories) + 1)
        return np.append(counts, len(column) - len(filled))

    def respelt(self, column: pd.Series) -> list[str]:
        """Return the column's common values that have replaced a category by another spelling of it."""
        if not self.folded:
            return []
        sizes = column.value_counts()
        present = set(map(_digest, sizes.index))
        kept = {plain for plain, exact in zip(self.folded, self.categories, strict=True) if exact in present}
        common = sizes.index[sizes >= MIN_SHARED_ROWS]
        return [as_text(value) for value in common if _folded(value) in set(self.folded) - kept]

    def bin_names(self, column: pd.Series) -> list[str]:
        """Name the bins. A category has its name only if `column` still holds it."""
        if self.edges:
            return [*(f"to {edge:,.4g}" for edge in self.edges), "above", "empty"]
        names = (
            {_digest(value): as_text(value) for value in column.dropna().unique()} if self.categories else {}
        )
        return [*(names.get(digest, "(gone)") for digest in self.categories), "others", "empty"]


def finite(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values[np.isfinite(values)]


def _digest(value: object) -> str:
    return digest_of(as_text(value * 1 if isinstance(value, bool | np.bool_) else value))[:8]


def _folded(value: object) -> str:
    return _digest(re.sub(r"[\s_-]", "", value).casefold() if isinstance(value, str) else value)


def _rounded(values: Iterable[float], digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]
