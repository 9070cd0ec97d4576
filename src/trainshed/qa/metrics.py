"""Exact match and F1 by SQuAD's rules, and the threshold for giving no answer."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLES = re.compile(r"\b(a|an|the)\b")

Marks = NDArray[np.float64]  # A row for each question: exact match and F1, from 0 to 100.


def mark_answers(given: Sequence[str], right: Sequence[Sequence[str]]) -> Marks:
    """Each against the best of its right answers. Where there is none, only an empty answer is right."""
    marks = np.zeros((len(given), 2))
    for row, (answer, accepted) in enumerate(zip(given, right, strict=True)):
        words = _words(answer)
        targets = [target for target in map(_words, accepted) if target] or [[]]
        marks[row] = words in targets, max(_f1(words, target) for target in targets)
    return 100 * marks


def best_threshold(doubts: NDArray[np.float32], answering: Marks, declining: Marks) -> float:
    """Answers are given up to this doubt. It gives the highest F1, halfway between two questions."""
    has_span = np.isfinite(doubts)
    levels, level_of = np.unique(doubts[has_span], return_inverse=True)
    gains = np.bincount(level_of, (answering - declining)[has_span, 1])
    answered = int(np.argmax([0, *np.cumsum(gains)]))
    edges = [levels[0] - 1, *levels, levels[-1] + 1]
    return float(edges[answered] + edges[answered + 1]) / 2


def _words(text: str) -> list[str]:
    return ARTICLES.sub(" ", text.lower().translate(NO_PUNCTUATION)).split()


def _f1(words: list[str], target: list[str]) -> float:
    if not words and not target:
        return 1
    return 2 * (Counter(words) & Counter(target)).total() / (len(words) + len(target))
