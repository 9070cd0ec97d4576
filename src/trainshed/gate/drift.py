"""Compares a table's columns with the champion's profile: holds for a broken schema, and measures of drift.

It looks at the rows that are new or relabelled since the champion, as the old ones would hide a bad export.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.data.frames import column_kind, open_frame
from trainshed.data.profiles import ColumnProfile, finite
from trainshed.errors import list_some
from trainshed.gate.data_changes import MIN_EXAMPLES, Changes, limit_reasons
from trainshed.gate.settings import HoldSettings
from trainshed.records import SPLITS, Dataset

DRIFTED_PSI = 0.25  # The customary limit of the population stability index.
MIN_DRIFT_ROWS = 30
MIN_ROWS_FOR_A_MEDIAN = 20
MIN_FRACTION_FAR_OUT = 0.2
FALL_ALLOWANCE_NEAR_ZERO = 4
MAX_COLUMNS_PLOTTED, MAX_DISTRIBUTIONS_PLOTTED = 25, 3
# A gap makes numbers of booleans, and whether text repeats depends on how much of it there is.
FAMILIES = {"number": "numbers", "boolean": "numbers", "category": "text", "text": "text", "date": "dates"}


@dataclass(frozen=True)
class Drift:
    column: str
    psi: float
    is_significant: bool
    before: NDArray[np.float64]  # The fraction of the rows in each of the profile's bins.
    now: NDArray[np.float64]


class ColumnChanges:
    def __init__(self, changes: Changes, dataset: Dataset) -> None:
        self.changes = changes
        stored = changes.before.profile if dataset.task else {}
        self.profiles = {name: ColumnProfile(**profile) for name, profile in stored.items()}
        self.new = pd.DataFrame()
        if self.profiles:
            is_new = {
                split: np.array(list(map(changes.is_new, changes.today.used_in(split))), bool)
                for split in SPLITS
            }
            self.new = pd.concat([open_frame(dataset, split)[is_new[split]] for split in SPLITS])

    def reasons_to_hold(self, settings: HoldSettings) -> list[str]:
        """Describe each change that looks like an accident: in the columns, and then in the examples."""
        in_columns = limit_reasons(
            f"the column {name} {fault}"
            for name, profile in self.profiles.items()
            for fault in self._faults(name, profile, settings)
        )
        return [*in_columns, *self.changes.reasons_to_hold(settings)]

    def drift(self) -> list[Drift]:
        """Return how far each column's new rows lie from the champion's, the furthest first."""
        found = []
        for name, profile in self.profiles.items():
            if len(self.new) < MIN_DRIFT_ROWS or profile.kind == "date" or not self._is_alike(name, profile):
                continue
            counts = np.array([profile.counts, profile.count(self.new[name])])
            # Half a row in each bin keeps the logarithm finite.
            before, now = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
            psi = float(np.sum((now - before) * np.log(now / before)))
            # By chance alone it is this factor times a chi-square, whose mean is about the number of bins.
            noise = (1 / counts.sum(axis=1)).sum() * (len(now) + 4 * math.sqrt(2 * len(now)))
            found.append(Drift(name, psi, psi > max(DRIFTED_PSI, float(noise)), before, now))
        return sorted(found, key=lambda each: -each.psi)

    def plot(self, drifts: list[Drift], path: Path) -> None:
        from trainshed.plotting import saving_figure, shorten, tick_labels  # Matplotlib is slow to import.

        shown, detailed = drifts[:MAX_COLUMNS_PLOTTED], drifts[:MAX_DISTRIBUTIONS_PLOTTED]
        with saving_figure(path, 11, max(0.25 * len(shown) + 1.5, 2.2 * len(detailed))) as figure:
            panels = figure.subplot_mosaic([["all", str(number)] for number in range(len(detailed))])
            colours = ["tab:red" if each.is_significant else "tab:blue" for each in shown]
            panels["all"].barh(range(len(shown)), [each.psi for each in shown], color=colours)
            panels["all"].set_yticks(range(len(shown)), tick_labels([each.column for each in shown]))
            panels["all"].axvline(DRIFTED_PSI, color="grey", linestyle=":")
            panels["all"].set(
                xlabel="population stability index", title=f"Drift in {len(self.new):,} new rows"
            )
            panels["all"].invert_yaxis()
            for number, each in enumerate(detailed):
                axes, places = panels[str(number)], np.arange(len(each.now))
                axes.bar(places - 0.2, each.before, 0.4, label="the champion's rows", color="grey")
                axes.bar(places + 0.2, each.now, 0.4, label="new rows", color="tab:orange")
                names = self.profiles[each.column].bin_names(self.new[each.column])
                axes.set_xticks(places, tick_labels(names, 12), rotation=45, ha="right", size=7)
                axes.set(ylabel="fraction of rows", title=shorten(each.column))
            panels["0"].legend(fontsize=8)

    def _is_alike(self, name: str, profile: ColumnProfile) -> bool:
        return name in self.new and FAMILIES.get(column_kind(self.new[name])) == FAMILIES.get(profile.kind)

    def _faults(self, name: str, profile: ColumnProfile, settings: HoldSettings) -> Iterator[str]:
        if name not in self.new:
            yield "has vanished"
            return
        column = self.new[name]
        expected, filled = profile.filled * len(column), column.count()
        margin = max(
            MIN_EXAMPLES, settings.max_removed * expected, 4 * math.sqrt(expected * (1 - profile.filled))
        )
        if expected - filled >= margin and settings.max_removed < 1:
            yield (
                f"is empty in {len(column) - filled:,} of the {len(column):,} new rows, "
                f"and was in {1 - profile.filled:.0%} of the champion's"
            )
        elif filled and profile.filled and not self._is_alike(name, profile):
            before, now = (FAMILIES.get(kind, "other values") for kind in (profile.kind, column_kind(column)))
            yield f"held {before}, and now holds {now}"
        elif (
            filled >= MIN_ROWS_FOR_A_MEDIAN
            and profile.is_continuous
            and not profile.measure(column.dropna()).any()
        ):
            yield f"is 0 in all of the {filled:,} new rows"
        elif respelt := profile.respelt(column):
            yield f"has other spellings of its categories: {list_some(map(repr, respelt))}"
        elif filled and profile.magnitudes:
            yield from _jumps_in_scale(finite(profile.measure(column)), profile, settings.max_scale_change)


def _jumps_in_scale(values: NDArray[np.float64], profile: ColumnProfile, factor: float) -> Iterator[str]:
    """Find numbers in another unit: far from the usual size, and also rare or unheard of until now."""
    lowest, low, median, high, highest = profile.magnitudes
    values = values[values != 0]
    sizes, crosses_zero = abs(values), (values < 0).any() and (values > 0).any()
    # Numbers of both signs, such as temperatures, may well lie near zero.
    fall = factor * (FALL_ALLOWANCE_NEAR_ZERO if crosses_zero else 1)
    for is_far, is_rare, is_unheard_of, min_distinct in (
        (sizes > median * factor, sizes > high, sizes > 2 * highest, MIN_EXAMPLES),
        (sizes < median / fall, sizes < low, sizes < lowest / 2, MIN_EXAMPLES),
        # One value that a day's rows share is one observation, so a few values must lie further out.
        (sizes > median * factor**2, sizes > 2 * highest, sizes > 2 * highest, 1),
        (sizes < median / factor**2, sizes < lowest / 2, sizes < lowest / 2, 2),
    ):
        most = len(sizes) >= MIN_ROWS_FOR_A_MEDIAN and (is_far & is_rare).mean() > 0.5
        odd = values[is_far & (is_rare if most else is_unheard_of)]
        is_many = len(odd) >= max(MIN_EXAMPLES, MIN_FRACTION_FAR_OUT * len(sizes))
        if is_many and len(np.unique(odd)) >= min_distinct:
            yield (
                f"has jumped in scale: {len(odd):,} of the {len(values):,} new values are about "
                f"{np.quantile(odd, 0.5, method='lower'):,.4g}, where the champion's were about {median:,.4g}"
            )
            return
