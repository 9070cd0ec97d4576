"""Holds for damaged data: compares today's manifest with the champion's, and finds what looks like damage."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from trainshed.data.manifest import TWIN, Manifest, Row
from trainshed.errors import list_some
from trainshed.gate.records import ChangeCounts
from trainshed.gate.settings import HoldSettings

MIN_EXAMPLES = 5  # A fraction of fewer than these is noise.
MAX_CLASSES_NAMED = 5


class Changes:
    """The examples that were added, removed or relabelled between two manifests.

    An example is known by its content, so one that was renamed or moved to another split is unchanged.
    """

    def __init__(self, before: Manifest, today: Manifest) -> None:
        self.before, self.today = _with_twins_matched(before, today), today
        before = self.before
        self.old_targets, self.targets = _targets(before), _targets(today)
        # A version of 0.1.0 recorded only its classes, and the digests of what it was trained or chosen on.
        self.is_complete = all(row.target is not None for row in before.rows)
        comparable = today.rows if self.is_complete else today.used_in("train", "val")
        self.added = [row for row in _distinct(comparable) if row.digest not in self.old_targets]
        self.removed = [row for row in _distinct(before.rows) if row.digest not in self.targets]
        self.shared = [row for row in _distinct(before.rows) if row.digest in self.targets]
        self.relabelled = [row for row in self.shared if self.is_complete and not self._is_unchanged(row)]

    def total(self) -> ChangeCounts:
        return ChangeCounts(added=len(self.added), removed=len(self.removed), relabelled=len(self.relabelled))

    def by_class(self) -> dict[str, ChangeCounts]:
        """Count the changes of each class that has any. A relabelled example counts in its old class."""
        added, removed, relabelled = map(_class_sizes, (self.added, self.removed, self.relabelled))
        return {
            name: ChangeCounts(added=added[name], removed=removed[name], relabelled=relabelled[name])
            for name in dict.fromkeys(self.before.classes + self.today.classes)
            if added[name] or removed[name] or relabelled[name]
        }

    @cached_property
    def old_test(self) -> set[str]:
        """The digests of the champion's test examples whose labels have not changed."""
        return {row.digest for row in self.before.used_in("test") if self._is_unchanged(row)}

    @cached_property
    def unverified_classes(self) -> list[str]:
        """The champion's classes in which no example is known to have kept its label."""
        verified = {row.target for row in self.shared}
        return [name for name in self.before.classes if name not in verified]

    def has_same_training_data(self) -> bool:
        before, today = (
            {(row.digest, row.target) for row in each.used_in("train", "val")}
            for each in (self.before, self.today)
        )
        return before == today

    def reasons_to_hold(self, settings: HoldSettings) -> list[str]:
        """Describe each change that looks like an accident."""
        known, classes = self.before.classes, self.today.classes
        if known and set(known).isdisjoint(classes):
            return [
                f"it is another task: the champion's classes are {list_some(known)}, "
                f"and today's are {list_some(classes) or 'none'}"
            ]
        return [
            *limit_reasons(self._lost_classes(settings.max_removed)),
            *limit_reasons(self._replaced_classes(settings.max_removed)),
            *self._lost_data(settings.max_removed),
            *limit_reasons(self._relabelled_classes(settings.max_relabelled)),
            *limit_reasons(self._misspelt_classes()),
        ]

    def is_new(self, row: Row) -> bool:
        """Return whether the champion's data lacks this example of today's, or has another label for it."""
        return self.old_targets.get(row.digest) != self.targets[row.digest]

    def _is_unchanged(self, row: Row) -> bool:
        return self.targets.get(row.digest) == self.old_targets[row.digest]

    def _lost_classes(self, max_removed: float) -> Iterator[str]:
        if not self.is_complete:
            yield from self._lost_classes_by_digest(max_removed)
            return
        before, today = (
            {
                "examples": _class_sizes(_distinct(each.rows)),
                "training examples": _class_sizes(each.used_in("train")),
                "test examples": _class_sizes(each.used_in("test")),
            }
            for each in (self.before, self.today)
        )
        for name in self.before.classes:
            for what in before:
                had, has = before[what][name], today[what][name]
                if what == "test examples":  # So few fall to a class that chance alone may halve them.
                    is_meaningful = had >= MIN_EXAMPLES and not has
                else:
                    is_meaningful = had >= MIN_EXAMPLES or not has
                if is_meaningful and has < (1 - max_removed) * had:
                    yield f"class {name} had {had:,} {what}, and has {_count_or_none(has)}"
                    break

    def _replaced_classes(self, max_removed: float) -> Iterator[str]:
        """Find classes that keep their size with other files. A rolling window takes from all alike."""
        had, kept, has = map(_class_sizes, (_distinct(self.before.rows), self.shared, self.today.rows))
        min_kept = 1 - max_removed
        for name in self.before.classes:
            expected = had[name] * (kept.total() - kept[name]) / max(had.total() - had[name], 1)
            if (
                expected >= 2 * MIN_EXAMPLES
                and kept[name] < min_kept**2 * expected
                and has[name] >= min_kept * had[name]
            ):
                gone = had[name] - kept[name]
                yield f"{gone:,} of class {name}'s {had[name]:,} examples were replaced by others"

    def _lost_classes_by_digest(self, max_removed: float) -> Iterator[str]:
        """Find classes that were cut since a version of 0.1.0.

        A removed example's class is unknown there, so a class counts as cut only if it is also unusually
        small.
        """
        sizes = _class_sizes(self.today.used_in("train", "val"))
        usual = statistics.median(sizes.values() or [0])
        for name in self.before.classes:
            if sizes[name] >= (1 - max_removed) * min(usual, sizes[name] + len(self.removed)):
                continue
            yield (
                f"class {name} has {sizes[name] or 'no'} training examples, "
                f"and {len(self.removed):,} of the champion's {len(self.before.rows):,} are gone"
            )

    def _lost_data(self, max_removed: float) -> Iterator[str]:
        for what, splits in (("training", ("train", "val")), ("test", ("test",))):
            had, has = (len(_distinct(each.used_in(*splits))) for each in (self.before, self.today))
            if had >= MIN_EXAMPLES and has < (1 - max_removed) * had:
                copies = sum(row.split in splits for row in self.today.rows if row.copy_of)
                more = f", besides {copies:,} with a copy in the training data" if copies else ""
                yield f"the data had {had:,} {what} examples, and has {_count_or_none(has)}{more}"

    def _relabelled_classes(self, max_relabelled: float) -> Iterator[str]:
        def is_many(changed: int, shared: int) -> bool:
            return changed > max_relabelled * shared and (changed >= MIN_EXAMPLES or changed == shared > 1)

        changed, shared = _class_sizes(self.relabelled), _class_sizes(self.shared)
        for name in self.before.classes:
            if is_many(changed[name], shared[name]):
                labels = Counter(self.targets[row.digest] for row in self.relabelled if row.target == name)
                yield (
                    f"{changed[name]:,} of class {name}'s {shared[name]:,} examples have changed label, "
                    f"to {list_some(label for label, _ in labels.most_common())}"
                )
        if is_many(len(self.relabelled), len(self.shared)):
            yield f"{len(self.relabelled):,} of the {len(self.shared):,} shared examples have changed label"

    def _misspelt_classes(self) -> Iterator[str]:
        def plain(name: str) -> str:
            return re.sub(r"[\s_-]", "", name).casefold()

        known = {plain(name): name for name in self.before.classes}
        for name in self.today.classes:
            if name not in self.before.classes and (meant := known.get(plain(name))):
                yield f"the new class {name!r} looks like another spelling of {meant!r}"


def limit_reasons(reasons: Iterable[str]) -> list[str]:
    """Shorten a list that has one reason for each class."""
    listed = list(reasons)
    if len(listed) <= MAX_CLASSES_NAMED + 1:
        return listed
    return [*listed[:MAX_CLASSES_NAMED], f"there are {len(listed) - MAX_CLASSES_NAMED:,} more such reasons"]


def _with_twins_matched(before: Manifest, today: Manifest) -> Manifest:
    """Give rows that are equal by chance the digests of today's: of those with their target, and then of any.

    Nothing else tells them apart, and their digests follow from their targets.
    """
    stems = {
        row.digest.partition(TWIN)[0] for each in (before, today) for row in each.rows if TWIN in row.digest
    }
    if not stems:
        return before
    old, new = defaultdict[str, list[Row]](list), defaultdict[str, list[Row]](list)
    for found, manifest in ((old, before), (new, today)):
        for row in _distinct(manifest.rows):
            if (stem := row.digest.partition(TWIN)[0]) in stems:
                found[stem].append(row)
    renamed: dict[str, str] = {}
    for stem, rows in old.items():
        for likeness in (attrgetter("digest", "target"), attrgetter("target"), lambda row: None):
            free = defaultdict[object, list[Row]](list)
            for row in new[stem]:
                free[likeness(row)].append(row)
            for row in rows:
                if row.digest not in renamed and (alike := free[likeness(row)]):
                    renamed[row.digest] = alike.pop().digest
            new[stem] = [row for left in free.values() for row in left]
        renamed |= {row.digest: f"{row.digest}{TWIN}gone" for row in rows if row.digest not in renamed}
    return replace(
        before, rows=[row._replace(digest=renamed.get(row.digest, row.digest)) for row in before.rows]
    )


def _targets(manifest: Manifest) -> dict[str, str]:
    """Map each digest to its target, or to all of them for an example that is filed more than once."""
    found: dict[str, str] = {}
    several = defaultdict[str, set[str]](set)
    for row in manifest.rows:
        if (first := found.setdefault(row.digest, row.target or "")) != (row.target or ""):
            several[row.digest] |= {first, row.target or ""}
    found.update((digest, " + ".join(sorted(targets))) for digest, targets in several.items())
    return found


def _distinct(rows: Iterable[Row]) -> list[Row]:
    first: dict[str, Row] = {}
    for row in rows:
        first.setdefault(row.digest, row)
    return list(first.values())


def _class_sizes(rows: Iterable[Row]) -> Counter[str | None]:
    return Counter(row.target for row in rows)


def _count_or_none(count: int) -> str:
    return f"{count:,}" if count else "none"
