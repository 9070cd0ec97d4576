"""What splits are called, in the names of folders, files and arrays, and in a table's columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from trainshed.errors import InputError
from trainshed.formats.columns import Columns
from trainshed.records import Split

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "t10k"), "test"),
}
# Words that make no other thing of a split's name, as "freight" does of "train".
FILLERS = {"set", "data", "dataset", "split", "images", "image", "imgs", "img", "photos", "public", "private"}
SPLIT_COLUMNS = ("set", "subset", "partition")
WORD = re.compile(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
JOINED = re.compile(r"(?i)(?<![a-z])(train|training|val|valid|validation|dev|eval|test|testing)(?=set|data)")
FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "t", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0", "0.0"), False),
}


def words_of(name: str) -> list[str]:
    """Split a name such as seg_train, TestSet or val2017 into its words, in lower case."""
    spaced = JOINED.sub(r"\1_", re.sub(r"(?i)(hold|held)[\W_]?out", "_holdout_", name))
    return [word.lower() for word in WORD.findall(spaced)]


def split_named_in(name: str) -> Split | None:
    """Return the split that a word of the name gives. The last counts, as in train_data/test.csv."""
    return next((SPLIT_NAMES[word] for word in reversed(words_of(name)) if word in SPLIT_NAMES), None)


def split_called(name: str) -> Split | None:
    """Return the split if the name says nothing else, as Test and val_images do and test_tube does not."""
    words = [word for word in words_of(name) if word not in FILLERS]
    return SPLIT_NAMES.get(words[0]) if len(words) == 1 else None


def furthest_held_out(*splits: Split | None) -> Split | None:
    return max(splits, key=[None, "train", "val", "test"].index)


def is_split_flag(column: str) -> bool:
    """Whether a column is called like fastai's is_valid."""
    first, *rest = words_of(column) or [""]
    return first in ("is", "in") and bool(split_called("_".join(rest)))


def holds_splits(texts: Sequence[str]) -> bool:
    """Whether a column, of any name, has several splits in most of its cells."""
    counts = Counter(filter(None, texts))
    splits = {text: split for text, _ in counts.most_common(20) if (split := split_called(text))}
    return len(set(splits.values())) > 1 and sum(counts[text] for text in splits) > counts.total() / 2


def splits_in(
    cells: Mapping[str, Sequence[str]], columns: Columns, name: str, places: Sequence[str]
) -> tuple[list[Split | None], list[str]]:
    """Return each row's split, and the columns that give it. `cells` are the columns with no other role."""
    values = {column: set(filter(None, texts)) for column, texts in cells.items()}
    flags = [
        column
        for column, texts in values.items()
        if all(text.lower() in FLAGS for text in texts) and split_named_in(column)
    ]
    if "split" in columns.given:
        used = columns.fitting("split", cells)
        if columns.given["split"] and not used:
            raise columns.missing("split", cells, name)
    else:
        named = columns.fitting("split", cells)
        used = [
            column
            for column, texts in values.items()
            if (column in named and (words_of(column) == ["split"] or any(map(split_named_in, texts))))
            or holds_splits(cells[column])
        ]
        columns.only("split", used, name)
        used = used or [column for column in flags if is_split_flag(column) or split_called(column)]

    splits: list[Split | None] = [None] * len(places)
    for column in used:
        if column in flags:
            meaning = _flag_meaning(column, cells[column], name, is_certain="split" in columns.given)
        else:
            meaning = {text: split_named_in(text) for text in values[column]}
            if unknown := next((text for text in cells[column] if text and not meaning[text]), None):
                raise InputError(
                    f"{places[cells[column].index(unknown)]}: the split {unknown:.40} should be train, val, "
                    f"test or empty. If {column} is no split, set data.columns.split=''."
                )
        splits = list(map(furthest_held_out, splits, map(meaning.get, cells[column])))
    return splits, used


def _flag_meaning(column: str, texts: Sequence[str], name: str, is_certain: bool) -> dict[str, Split | None]:
    split = split_named_in(column)
    set_count = sum(FLAGS.get(text.lower(), False) for text in texts)
    if "valid" in words_of(column) and set_count > len(texts) / 2 and not is_certain:
        raise InputError(
            f"{name} has {column} set in {set_count:,} of {len(texts):,} rows, so it may mark the sound rows "
            f"and not a split. Set data.columns.split={column} to hold them out, or data.columns.split=''."
        )
    meanings: dict[bool, Split | None] = {False: "val", True: None} if split == "train" else {True: split}
    return {text: meanings.get(FLAGS[text.lower()]) for text in set(texts) if text}
