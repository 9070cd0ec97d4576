"""What splits are called, in the names of folders, files and arrays, and in a table's cells."""

import re
from typing import Literal

Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "t10k"), "test"),
}
WORD = re.compile(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def words_of(name: str) -> list[str]:
    """Split a name such as seg_train, TestSet or val2017 into its words, in lower case."""
    joined = re.sub(r"(?i)(hold|held)[\W_]?out", r"_holdout_", name)
    joined = re.sub(
        r"(?i)(?<![a-z])(train|val|valid|dev|eval|test)(set|data|ing(?=set|data))", r"\1_", joined
    )
    return [word.lower() for word in WORD.findall(joined)]


def split_named_in(name: str) -> Split | None:
    """Return the split that a word of the name gives. The last counts, as in train_data/test.csv."""
    return next((SPLIT_NAMES[word] for word in reversed(words_of(name)) if word in SPLIT_NAMES), None)
