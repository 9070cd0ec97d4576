"""Splits and samples examples by their content, never by their neighbours or the seed, and drops leaks."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Protocol, TypeVar

from trainshed.cache.digests import digest_of
from trainshed.data.formats.names import mentions_splits
from trainshed.data.formats.text import some_files
from trainshed.data.manifest import MANIFEST, Manifest, Row
from trainshed.data.settings import DataSettings
from trainshed.errors import InputError, list_some
from trainshed.events import Metrics, SourceNote, emit, warn
from trainshed.formatting import write_table
from trainshed.records import REPORT, SPLITS, Split

MIN_VAL_EXAMPLES = 10
# Of two copies, the later is left out. Test comes before val, since test examples must choose nothing.
COPY_ORDER: tuple[Split, ...] = ("train", "test", "val")


class Splittable(Protocol):
    """What splitting needs of an example. `split` is None where the source gives none."""

    @property
    def name(self) -> str: ...
    @property
    def digest(self) -> str: ...
    @property
    def split(self) -> Split | None: ...


Example = TypeVar("Example", bound=Splittable)


def report_source(setting: str, found: str, splits: Iterable[Split | None], split_by: str) -> None:
    """Say how a source was read. Its path is left out, since the same result serves a copy elsewhere."""
    counts = Counter(split or "train" for split in splits)
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS if counts[split])
    own = f"split by {split_by} into {sizes}" if counts.keys() - {"train"} else "no held-out split of its own"
    emit(SourceNote(f"{setting} has {found}; {own}"))


def check_given_splits(
    origin: str, splits: Set[Split | None], unread: Iterable[str], data: DataSettings
) -> None:
    """Refuse a source with nothing to train on, or whose `unread` files and arrays list its splits."""
    if not origin.startswith("data.source"):
        return
    if splits.isdisjoint([None, "train"]) and data.test_share < 1:
        raise InputError(
            "data.source has held-out examples only: there is no train/ to learn from. "
            "If a table says so and they are meant for training, set data.columns.split=''."
        )
    lists = list(filter(mentions_splits, unread))
    if lists and splits <= {None, "train"} and data.columns.get("split") != "":
        raise InputError(
            f"{origin} has {some_files(lists)}, which seems to hold examples out, in a form that is not "
            "read. Put those examples in a folder or a file of their own, or give each its split in a column "
            "named split. Only if nothing is held out, set data.columns.split=''."
        )


def split_examples(
    source: Sequence[Example],
    test_source: Sequence[Example],
    data: DataSettings,
    group_key: Callable[[Example], str] = lambda example: example.digest,
) -> dict[Split, list[Example]]:
    """Keep the splits that the source gives, and carve the missing ones out of its training examples.

    Examples stay in one split if `group_key` gives them one key, or `data.group_by` one group.
    """
    check_given_splits("data.source", {example.split for example in source}, [], data)
    given = _given_splits(source)
    if test_source:
        theirs = _given_splits(test_source)
        given["test"] = theirs["test"] or theirs["val"] or theirs["train"]
    elif not given["test"]:
        given["val"], given["test"] = [], given["val"]  # The only held-out split is the one to report on.

    val_share = 0 if given["val"] else data.val_share
    test_share = 0 if given["test"] else data.test_share
    splits = {**given, "train": []}
    for example in given["train"]:
        group = group_key(example) if data.group_by is None else _required_group(example, data.group_by)
        position = _position("split", group)
        # They start from opposite ends, so that changing one fraction moves nothing in the other split.
        split: Split = "test" if position < test_share else "val" if position >= 1 - val_share else "train"
        splits[split].append(example)

    limits = {"train": data.train_limit, "val": data.train_limit, "test": data.test_limit}
    for split in SPLITS:
        # The order ignores names, so that renaming a file changes no batch.
        shuffled = sorted(splits[split], key=lambda example: _position("sample", example.digest))
        splits[split] = shuffled[: limits[split]]
    return splits


def drop_copies(
    splits: dict[Split, list[Example]],
    data: DataSettings,
    out: Path,
    classes: list[str],
    target: Callable[[Example], str],
    group_key: Callable[[Example], str] | None = None,
    near_copies: Mapping[str, str] = {},
    profile: Mapping[str, Any] = {},
) -> dict[Split, list[Example]]:
    """Write the manifest, and return the splits without the held-out examples that have a copy elsewhere.

    `near_copies` maps an example's digest to that of an edited copy, which comes earlier in COPY_ORDER.
    """
    first_split: dict[str, Split] = {}
    rows: dict[Split, list[Row]] = {split: [] for split in SPLITS}
    for split in COPY_ORDER:
        for example in splits[split]:
            original = near_copies.get(example.digest, example.digest)
            home = first_split.setdefault(example.digest, first_split.get(original, split))
            group = data.group_by and _group_of(example.name, data.group_by)
            group = group or (group_key(example) if group_key else original)
            copy_of = original if home != split else ""
            rows[split].append(Row(example.digest, example.name, target(example), group, split, copy_of))
    manifest = Manifest([row for split in SPLITS for row in rows[split]], classes, dict(profile))
    manifest.write(out / MANIFEST)
    _report_copies(manifest, out)
    return {
        split: [example for example, row in zip(splits[split], rows[split], strict=True) if not row.copy_of]
        for split in SPLITS
    }


def check_splits(splits: dict[Split, list[Example]], data: DataSettings, stops_early: bool = True) -> None:
    """Refuse an empty training or test split, and warn of a validation split too small to stop by."""
    count = sum(map(len, splits.values()))
    if not splits["train"] and data.test_share < 1:
        raise InputError(
            f"None of the {count} examples is left to train on. Add examples, or lower data.test_share."
        )
    if not splits["test"]:
        raise InputError(
            f"None of the {count} examples fell into the test split. "
            "Add examples, raise data.test_share, or give data.test_source."
        )
    if stops_early and not splits["val"] and data.val_share:
        warn("No example fell into the validation split, so the last epoch is kept.")
    elif stops_early and 0 < len(splits["val"]) < MIN_VAL_EXAMPLES:
        warn(
            f"Only {len(splits['val'])} validation example(s), so early stopping is close to chance. "
            "Add examples, raise data.val_share, or set train.patience=null."
        )


def _report_copies(manifest: Manifest, out: Path) -> None:
    copies = [row for row in manifest.rows if row.copy_of]
    val, test = ([row.name for row in copies if row.split == split] for split in ("val", "test"))
    emit(Metrics({"val_copies": len(val), "test_copies": len(test)}))
    if test and not manifest.used_in("test"):
        raise InputError(
            f"All {len(test):,} test example(s) have a copy in the training data, so no score would be "
            f"honest: {list_some(test)}. Give test examples that are not among the training examples."
        )
    for names, kind, where in ((test, "test", "training"), (val, "validation", "training or test")):
        if names:
            warn(
                f"{len(names):,} {kind} example(s) have a copy in the {where} data, "
                f"and count in no score: {list_some(names)}."
            )
    if copies:
        originals = {row.digest: row.name for row in manifest.used_in("test") + manifest.used_in("train")}
        table = [
            {"name": row.name, "split": row.split, "copy of": originals.get(row.copy_of, "")}
            for row in copies
        ]
        write_table(out / REPORT, "copies", table)


def _given_splits(examples: Sequence[Example]) -> dict[Split, list[Example]]:
    given: dict[Split, list[Example]] = {split: [] for split in SPLITS}
    for example in examples:
        given[example.split or "train"].append(example)
    return given


def _group_of(name: str, pattern: str) -> str | None:
    """Return what the pattern captures of a name, or all that it matches if it captures nothing."""
    match = re.search(pattern, name)
    return None if match is None else "/".join(match.groups("")) or match[0]


def _required_group(example: Splittable, pattern: str) -> str:
    if (group := _group_of(example.name, pattern)) is None:
        raise InputError(f"data.group_by={pattern} matches no part of {example.name}.")
    return group


def _position(purpose: str, identity: str) -> float:
    """Return a number in [0, 1) that is fixed for one example, and unrelated between purposes."""
    return int(digest_of([purpose, identity])[:12], 16) / 16**12
