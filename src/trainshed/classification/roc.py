"""How well a score tells signal from background."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Roc:
    signal_kept: NDArray[np.float64]  # The true positive rate, at each threshold.
    background_kept: NDArray[np.float64]
    backgrounds: int

    @classmethod
    def of(cls, is_signal: NDArray[np.bool_], scores: ArrayLike, weights: NDArray[np.float64]) -> "Roc":
        # Equal scores pass a threshold together, which matters for counts.
        _, rank = np.unique(-np.asarray(scores, np.float64), return_inverse=True)
        signal, background = (
            np.r_[0, np.bincount(rank, weights * kind).cumsum()] for kind in (is_signal, ~is_signal)
        )
        return cls(
            signal / signal[-1], background / background[-1], int(np.count_nonzero(weights * ~is_signal))
        )

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.signal_kept, self.background_kept))

    def rejection(self, efficiency: float) -> float:
        """One over the share of background that passes. If none does, the sample shows only its own size."""
        after = int(np.searchsorted(self.signal_kept, efficiency))
        around = slice(after - 1, after + 1)
        passing = float(np.interp(efficiency, self.signal_kept[around], self.background_kept[around]))
        return 1 / passing if passing else float(self.backgrounds)
