"""Exact match and F1, and the threshold for giving no answer.

The rules are SQuAD's or, for scripts with no spaces, MLQA's.
"""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainshed.problems.interface import Metric

# How the Unicode names of their characters begin.
UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
ZERO_WIDTH_SPACE = "\u200b"  # Thai and Khmer text may have one between words.
ARTICLES = re.compile(r"\b(a|an|the)\b")

AnswerScores = NDArray[np.float64]  # A row for each question: exact match and F1, from 0 to 100.


def score_answers(
    predicted: Sequence[str], references: Sequence[Sequence[str]], passages: Sequence[str] = ()
) -> AnswerScores:
    """Score each answer against its best reference. Where there is none, only an empty answer is right.

    A passage's script decides whether words or characters count. With no passages, the references' does.
    """
    scores = np.zeros((len(predicted), 2))
    samples = passages or [" ".join(accepted) for accepted in references]
    for row, (answer, accepted, sample) in enumerate(zip(predicted, references, samples, strict=True)):
        split = _characters if _has_no_spaces(sample) else _words
        words = split(answer)
        targets = [target for target in map(split, accepted) if target] or [[]]
        scores[row] = words in targets, max(_f1(words, target) for target in targets)
    return 100 * scores


def exact_match(targets: Sequence[tuple[list[str], str]], predicted: Sequence[str]) -> NDArray[np.float64]:
    """Score each answer, given its question's right answers and passage."""
    return score_answers(predicted, *zip(*targets, strict=True))[:, 0]


def f1(targets: Sequence[tuple[list[str], str]], predicted: Sequence[str]) -> NDArray[np.float64]:
    return score_answers(predicted, *zip(*targets, strict=True))[:, 1]


METRICS = {
    "f1": Metric(f1, greater_is_better=True),
    "exact_match": Metric(exact_match, greater_is_better=True),
}


def best_threshold(null_odds: NDArray[np.float32], answering: AnswerScores, declining: AnswerScores) -> float:
    """Return the null odds above which to give no answer: the best for F1, halfway between two questions."""
    has_span = np.isfinite(null_odds)
    levels, level_of = np.unique(null_odds[has_span], return_inverse=True)
    gains = np.bincount(level_of, (answering - declining)[has_span, 1])
    answered = int(np.argmax([0, *np.cumsum(gains)]))
    edges = [levels[0] - 1, *levels, levels[-1] + 1]
    return float(edges[answered] + edges[answered + 1]) / 2


@functools.cache
def is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(UNSPACED_SCRIPTS)


def _words(text: str) -> list[str]:
    return ARTICLES.sub(" ", text.lower().translate(NO_PUNCTUATION)).split()


def _characters(text: str) -> list[str]:
    """Split into the characters of scripts with no spaces and the words of others, without punctuation."""
    plain = unicodedata.normalize("NFC", text).lower().translate(NO_PUNCTUATION)
    kept = (each for each in plain if unicodedata.category(each)[0] != "P" and each != ZERO_WIDTH_SPACE)
    return "".join(f" {each} " if is_unspaced(each) else each for each in kept).split()


@functools.lru_cache(4)  # The questions about a passage follow each other.
def _has_no_spaces(text: str) -> bool:
    """Return whether most of the text is in such scripts. An English passage may quote a Chinese name."""
    if text.isascii() or not any(map(is_unspaced, set(text))):
        return False
    pieces = _characters(text)
    return 2 * sum(is_unspaced(piece[0]) for piece in pieces) > len(pieces)


def _f1(words: list[str], target: list[str]) -> float:
    if not words and not target:
        return 1
    return 2 * (Counter(words) & Counter(target)).total() / (len(words) + len(target))
