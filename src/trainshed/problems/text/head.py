"""Fits the linear head on a frozen encoder's features and on word counts: an SVM, scaled to probabilities."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.svm import LinearSVC

from trainshed.serving.text import Floats, word_counter

Labels = NDArray[np.int64]

CANDIDATES = (1.5, 0.4, 0.1, 0.025)  # Of C, which are tried for as long as the validation loss falls.
SHARPNESSES = np.geomspace(0.25, 40, 60)
DEFAULT_SHARPNESS = 4.0
MAX_WORDS, MIN_TEXTS_PER_WORD = 50_000, 2


@dataclass(frozen=True)
class Head:
    words: list[str]
    arrays: dict[str, Floats]  # As serving/text.py reads them.


@dataclass(frozen=True)
class Choice:
    """What the validation split has chosen."""

    c: float = CANDIDATES[0]
    sharpness: float = DEFAULT_SHARPNESS  # What turns the SVM's margins into logits.


class Inputs:
    """Centres and scales the features, so that one C suits any encoder, and puts word counts beside them."""

    def __init__(self, features: Floats, texts: list[str], word_weight: float) -> None:
        self.mean, self.word_weight = features.mean(axis=0), word_weight
        self.scale = float(np.sqrt(features.var(axis=0).sum())) or 1.0
        self.counter: Any = None
        with suppress(ValueError):  # No word repeats.
            if word_weight:
                self.counter = word_counter(min_df=MIN_TEXTS_PER_WORD, max_features=MAX_WORDS).fit(texts)

    def __call__(self, features: Floats, texts: list[str]) -> Any:
        parts = [scipy.sparse.csr_matrix((features - self.mean) / self.scale)]
        if self.counter:
            parts.append(self.word_weight * self.counter.transform(texts))
        return scipy.sparse.hstack(parts, "csr")

    def head(self, weights: NDArray[Any], bias: NDArray[Any]) -> Head:
        """Fold the scaling into the weights."""
        own, of_words = weights[: len(self.mean)] / self.scale, weights[len(self.mean) :] * self.word_weight
        arrays = {"weights": own, "bias": bias - self.mean @ own}
        arrays |= {"word_weights": of_words, "idf": self.counter.idf_} if self.counter else {}
        words = self.counter.get_feature_names_out().tolist() if self.counter else []
        return Head(words, {name: each.astype(np.float32) for name, each in arrays.items()})


def choose(
    train: Any, labels: Labels, val: Any, val_labels: Labels, c: float | None, seed: int
) -> tuple[Choice, NDArray[np.float64]]:
    """Return the choice with the lowest validation loss, and its probabilities for `val`.

    A label of -1 is a class that `train` lacks.
    """
    known = np.flatnonzero(val_labels >= 0)
    doubt = 1 / (len(known) + 2)  # As Platt does, so that a few right answers make no certainty.
    tried: list[tuple[float, Choice, NDArray[np.float64]]] = []
    for candidate in [c] if c else CANDIDATES:
        weights, bias = fit_svm(train, labels, Choice(candidate, 1), seed)
        margins, losses = val @ weights + bias, []
        for sharpness in SHARPNESSES:
            logs = log_softmax(sharpness * margins[known], axis=1)
            losses.append(
                -(1 - doubt) * logs[np.arange(len(known)), val_labels[known]].mean() - doubt * logs.mean()
            )
        if tried and min(losses) >= tried[-1][0]:
            break
        sharpness = float(SHARPNESSES[np.argmin(losses)])
        tried.append(
            (min(losses), Choice(candidate, sharpness), np.exp(log_softmax(sharpness * margins, axis=1)))
        )
    return tried[-1][1:]


def fit_svm(inputs: Any, labels: Labels, choice: Choice, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the weights and the bias that give each class's logit."""
    svm = LinearSVC(C=choice.c, tol=0.1, dual=True, random_state=seed).fit(inputs, labels)
    weights, bias = svm.coef_.T, svm.intercept_
    if len(bias) == 1:  # Of two classes it has only the second's.
        weights, bias = np.hstack([-weights, weights]) / 2, np.hstack([-bias, bias]) / 2
    return choice.sharpness * weights, choice.sharpness * bias
