"""Lists the classes of a data set, and checks that they can be learnt."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set

from trainshed.data.formats.limits import MAX_FRACTIONS
from trainshed.data.formats.names import split_called, split_named_in
from trainshed.errors import InputError, list_some
from trainshed.events import warn
from trainshed.records import Split


def list_classes(labels: Iterable[str]) -> list[str]:
    """Return the distinct labels in order. Numbers are sorted by value, so that 10 comes after 9."""
    classes = sorted(
        set(labels), key=lambda name: (not name.isdecimal(), int(name) if name.isdecimal() else 0, name)
    )
    if len(classes) < 2:
        raise InputError(
            f"Training needs two classes or more, but data.source has only {list_some(classes) or 'none'}."
        )
    return classes


def check_classes(classes: list[str], present: Mapping[Split, Set[str]]) -> None:
    """Refuse unlearnable labels, and warn of classes that a split lacks or that look alike."""
    refuse_unlearnable(present)
    consequences: dict[Split, str] = {"train": "cannot be learnt", "test": "do not count in the scores"}
    for split, consequence in consequences.items():
        if absent := [name for name in classes if name not in present[split]]:
            warn(f"Classes with no {split} example, which {consequence}: {list_some(absent, 10)}.")
    plain = {name: "".join(name.casefold().split()) for name in classes}
    spellings = Counter(plain.values())
    if alike := [repr(name) for name in classes if spellings[plain[name]] > 1]:
        warn(f"These are separate classes that differ only in case or spaces: {list_some(alike, 10)}.")


def refuse_unlearnable(labels: Mapping[Split, Collection[str]]) -> None:
    """Refuse labels that cannot be meant, whatever the layout that gave them."""
    train = set(labels["train"])
    classes = sorted(train.union(*labels.values()))
    named = {split_named_in(name) for name in classes}
    if len(set(map(split_called, classes)) - {None}) > 1 or (len(named) > 1 and None not in named):
        raise InputError(
            f"The classes would be {list_some(classes, 10)}, which are names of splits. Give each split a "
            "folder for each class, or name the column of the labels as data.columns.label."
        )
    if len(train) < 2:
        raise InputError(
            "Training needs two classes or more, "
            f"but data.source has only {list_some(train) or 'none'} to train on."
        )
    for split in ("test", "val"):
        if (held_out := set(labels.get(split, ()))) and train.isdisjoint(held_out):
            raise InputError(
                f"No class of the {split} split is a training class: it has {list_some(sorted(held_out))}, "
                f"and train has {list_some(sorted(train))}. "
                "If that split has no real labels, take it out of the source."
            )
    _refuse_measurements(labels["train"], train)


def _refuse_measurements(labels: Collection[str], classes: Set[str]) -> None:
    """Refuse labels that are numbers or names. A set of labels cannot show whether they repeat."""
    fractions = sorted(name for name in classes if re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", name))
    if len(fractions) > MAX_FRACTIONS:
        kind = f"are measurements, such as {list_some(fractions)}. This recipe predicts classes"
    elif len(classes) > max(MAX_FRACTIONS, len(labels) / 2) and not isinstance(labels, Set):
        kind = f"seldom repeat, as with {list_some(sorted(classes)):.200}, so they are names or measurements"
    else:
        return
    raise InputError(
        f"The {len(classes):,} labels {kind}. Group them into classes, or name another column as "
        "data.columns.label. A regression needs a data.problem of your own."
    )
