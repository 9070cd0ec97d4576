"""The classes of a data set, and what is amiss with them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.records import Split


def list_classes(labels: Iterable[str]) -> list[str]:
    # Numbers in their own order, so that 10 comes after 9.
    classes = sorted(
        set(labels), key=lambda name: (not name.isdecimal(), int(name) if name.isdecimal() else 0, name)
    )
    if len(classes) < 2:
        raise InputError(
            f"Training needs two classes or more, but data.source has only {some_of(classes) or 'none'}."
        )
    return classes


def check_classes(classes: list[str], present: Mapping[Split, Set[str]]) -> None:
    consequences: dict[Split, str] = {"train": "cannot be learnt", "test": "do not count in the scores"}
    for split, consequence in consequences.items():
        if absent := [name for name in classes if name not in present[split]]:
            emit(Caution(f"Classes with no {split} example, which {consequence}: {some_of(absent, 10)}."))
    spellings = Counter(name.strip().casefold() for name in classes)
    if alike := [repr(name) for name in classes if spellings[name.strip().casefold()] > 1]:
        emit(Caution(f"These are separate classes that differ only in case or spaces: {some_of(alike, 10)}."))
