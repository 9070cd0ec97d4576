"""Reads meaning from names: which column plays which role, and which split a name or a column gives.

A role's column is the one that `data.columns` names, or else the only one whose name fits.
"""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainshed.errors import InputError, list_some
from trainshed.records import Split

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "t10k"), "test"),
}
# Words that do not change the meaning of a split's name. "freight" would change that of "train".
FILLER_WORDS = {
    *("set", "data", "dataset", "split", "public", "private", "images", "image", "imgs", "img", "photos"),
    *("labels", "annotations", "list", "files", "ids", "idx", "index", "indices", "mask"),
}
SPLIT_WORDS = {"split", "splits", "partition", "partitions"}
MAX_SPLIT_VALUES = 20  # Of a column that is taken for the split by its cells alone.
SPLIT_COLUMNS = ("set", "subset", "partition")
WORD = re.compile(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
JOINED_SPLIT = re.compile(rf"(?i)(?<![a-z])({'|'.join(SPLIT_NAMES)})(?=set|data|list)")
FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "t", "x", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0", "0.0"), False),
}


@dataclass(frozen=True, eq=False)
class Columns:
    """The roles that a table's columns can play, and how each is found."""

    names: Mapping[str, Sequence[str]]  # For each role, what else its column is commonly called.
    required: Sequence[str]
    given: Mapping[str, str] = field(default_factory=dict)  # `data.columns`. An empty name means no column.
    settable: Sequence[str] = ()  # The roles for which a message can offer `data.columns`.

    def fitting(self, role: str, header: Iterable[str]) -> list[str]:
        """Return the columns that could play a role, by their names."""
        columns = list(header)
        if (given := self.given.get(role)) is not None:
            return self.called(given, columns)
        usual = {role, *self.names.get(role, ())}.difference(map(snake_case, self.given.values()))
        return [column for column in columns if snake_case(column) in usual]

    @staticmethod
    def called(name: str, columns: Sequence[str]) -> list[str]:
        """Return the columns of a name, in any spelling if none has it exactly."""
        exact = [column for column in columns if name and column == name]
        letters = snake_case(name).replace("_", "")
        return exact or [
            column for column in columns if letters and snake_case(column).replace("_", "") == letters
        ]

    def only(self, role: str, fitting: Sequence[str], where: str) -> str | None:
        """Return the one column that fits, or None. Several are refused."""
        if len(fitting) > 1:
            advice = f"Set data.columns.{role} to one of them." if role in self.settable else "Keep one."
            raise InputError(
                f"{where} has {_list_columns(fitting, ' and ')}, and each could be the {role}. {advice}"
            )
        return next(iter(fitting), None)

    def pick(self, row: Mapping[str, Any], where: str) -> dict[str, Any]:
        """Return a row's cells by role."""
        return {
            role: row[fitting[0] if len(fitting) == 1 else str(self.only(role, fitting, where))]
            for role, fitting in _columns_by_role(self, tuple(row))
        }

    def unused(self, header: Iterable[str]) -> list[str]:
        """Return the columns that play no role."""
        columns = tuple(header)
        used = {column for _, fitting in _columns_by_role(self, columns) for column in fitting}
        return [column for column in columns if column not in used]

    def missing(self, role: str, header: Iterable[str], where: str) -> InputError:
        """Return the error for a table that has no column for this role."""
        has = f"It has: {_list_columns(header, ', ') or 'nothing'}."
        if given := self.given.get(role):
            return InputError(f"{where} has no column {given}, which data.columns.{role} names. {has}")
        advice = f"Set data.columns.{role} to" if role in self.settable else f"Give the name {role} to"
        return InputError(f"{where} has no {role}. {has} {advice} the column that holds it.")


@functools.lru_cache(1024)
def snake_case(column: str) -> str:
    """Spell a name such as `File Name` or `fileName` as file_name."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column)).strip("_").lower()


def words_of(name: str) -> list[str]:
    """Split a name such as seg_train, TestSet or val2017 into its words, in lower case."""
    spaced = JOINED_SPLIT.sub(r"\1_", re.sub(r"(?i)(hold|held)[\W_]?out", "_holdout_", name))
    return [word.lower() for word in WORD.findall(spaced)]


def split_named_in(name: str) -> Split | None:
    """Return the split that a word of the name gives. Of a path, the last part with such a word counts."""
    for part in reversed(name.split("/")):
        if named := {SPLIT_NAMES[word] for word in words_of(part) if word in SPLIT_NAMES}:
            # train_val is for training, and train_test_split says nothing of which is which.
            return None if {"train", "test"} <= named else min(named, key=["train", "test", "val"].index)
    return None


def split_called(name: str) -> Split | None:
    """Return the split if the name says nothing else, as Test and val_images do and test_tube does not."""
    words = [word for word in words_of(name) if word not in FILLER_WORDS]
    return SPLIT_NAMES.get(words[0]) if len(words) == 1 else None


def is_split_flag(column: str) -> bool:
    """Return whether a column is called like fastai's is_valid."""
    first, *rest = words_of(column) or [""]
    return first in ("is", "in") and bool(split_called("_".join(rest)))


def mentions_splits(name: str) -> bool:
    """Return whether a file's or an array's name, such as test_ids or splits, implies held-out data."""
    last = name.rpartition("/")[2].partition(".")[0]
    return split_called(last) in ("val", "test") or not SPLIT_WORDS.isdisjoint(words_of(last))


def holds_splits(texts: Sequence[str]) -> bool:
    """Return whether a column's cells are splits. valid or dev alone may be a status or an environment."""
    if not 1 < len(values := set(texts)) <= MAX_SPLIT_VALUES:
        return False
    named = {split_called(tag) for text in values for tag in text.split(",")}
    return "test" in named or {"train", "val"} <= named


def read_splits(
    cells: Mapping[str, Sequence[str]], columns: Columns, name: str, places: Sequence[str]
) -> tuple[list[Split | None], list[str]]:
    """Return each row's split, and the columns that give it. `cells` are the columns with no other role."""
    values = {column: set(filter(None, texts)) for column, texts in cells.items()}
    flags = [column for column in cells if _flags_a_split(column, values[column])]
    used = columns.fitting("split", cells)
    if "split" not in columns.given:
        # A column called set or subset may mean something else, so its cells must name a split.
        named = [
            column
            for column in used
            if SPLIT_WORDS.issuperset(words_of(column)) or any(map(split_named_in, values[column]))
        ]
        used = [column for column in cells if column in named or holds_splits(cells[column])]
        columns.only("split", used, name)
        used = used or [column for column in flags if is_split_flag(column) or split_called(column)]

    splits: list[Split | None] = [None] * len(places)
    for column in used:
        if column in flags:
            meaning = _flag_meaning(column, cells[column], name, is_certain="split" in columns.given)
        else:
            meaning = {text: split for text in values[column] if (split := split_named_in(text))}
        if unknown := next((text for text in cells[column] if text and text not in meaning), None):
            right = "true, false" if column in flags else "train, val, test"
            raise InputError(
                f"{places[cells[column].index(unknown)]}: the split {unknown:.40} should be {right} or "
                f"empty. Change it to one. Only if {column} holds nothing out, set data.columns.split=''."
            )
        if "train" in meaning.values() and len(meaning) == sum(map(bool, cells[column])) < len(places) / 2:
            raise InputError(
                f"{name} names each split once in the column {column}, as merged cells do. Fill in every row."
            )
        splits = list(map(_most_held_out, splits, map(meaning.get, cells[column])))
    return splits, used


def _flags_a_split(column: str, values: set[str]) -> bool:
    """Return whether a column is named for a split, and its cells only say yes or no."""
    is_binary = len(values) <= 2 or all(text.lower() in FLAGS for text in values)
    return bool(is_binary and split_named_in(column) and not any(map(split_named_in, values)))


def _flag_meaning(column: str, texts: Sequence[str], name: str, is_certain: bool) -> dict[str, Split | None]:
    """Return the split that each value of a yes-or-no column, such as is_valid, stands for."""
    split = split_named_in(column)
    set_count = sum(FLAGS.get(text.lower(), False) for text in texts)
    if "valid" in words_of(column) and set_count > len(texts) / 2 and not is_certain:
        raise InputError(
            f"{name} has {column} set in {set_count:,} of {len(texts):,} rows, so it may mark the sound rows "
            f"and not a split. Set data.columns.split={column} to hold them out, or data.columns.split=''."
        )
    meanings: dict[bool, Split | None] = {False: "val", True: None} if split == "train" else {True: split}
    return {text: meanings.get(FLAGS[text.lower()]) for text in set(texts) if text.lower() in FLAGS}


def _most_held_out(*splits: Split | None) -> Split | None:
    return max(splits, key=[None, "train", "val", "test"].index)


@functools.lru_cache(64)
def _columns_by_role(columns: Columns, header: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    return [(role, fitting) for role in columns.names if (fitting := columns.fitting(role, header))]


def _list_columns(columns: Iterable[str], between: str) -> str:
    return list_some((column.strip()[:40] or '""' for column in columns), 20, between)
