"""Estimates for each label the probability that it is wrong, from a classifier's predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainshed.data.manifest import MANIFEST, Manifest, Row
from trainshed.events import Progress, emit
from trainshed.records import SPLITS, Dataset, Split

FOLDS = 5
MIN_SCORE = 0.15  # Well below a half, since a missed error costs more than a look at a right label.
SCALES = np.array([0, *np.geomspace(0.25, 32, 15)])  # Inverse temperatures.
EM_STEPS = 20
SMOOTHING = 100  # In examples. It pulls each class's noise toward that of all classes.
NOISE_PENALTY = 0.05  # Of two fits that are about as likely, the one with fewer wrong labels wins.
MIN_LOGIT = -50

CROSS_VALIDATED_NOTE = (
    "Training and validation examples were checked by cross-validation on the backbone's features, "
    "and test examples by the registered model."
)
FITTED_NOTE = (
    "All were checked by the registered model. It was fitted to the training examples, "
    "so it misses the wrong labels among them that it has memorised. A weak model also lists right labels."
)


@dataclass(frozen=True)
class Finding:
    """An example whose label is probably wrong."""

    input: str
    label: str
    suggested: str
    score: float  # The estimated probability that the label is wrong.
    split: str


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]  # The highest score first.
    examples: int  # How many were checked.
    notes: list[str]  # How they were checked, and what limits that.


def audit_labels(
    dataset: Dataset, predict: Callable[[Split], np.ndarray], features: np.ndarray | None = None
) -> tuple[Audit, list[int]]:
    """Return the audit, and each finding's position among the prepared examples, split after split.

    `predict` gives the model's log probabilities. `features` are those of train, then those of val.
    """
    manifest = Manifest.read(dataset.folder / MANIFEST)
    used, classes = manifest.used_in(*SPLITS), manifest.classes
    class_index = {name: index for index, name in enumerate(classes)}
    labels = np.array([class_index[str(row.target)] for row in used])
    splits = np.array([row.split for row in used])
    counts = np.bincount(labels[splits == "train"], minlength=len(classes))

    # Logits are free of the classes' frequencies, and NaN for a class that their model has never seen.
    logits = np.empty((len(used), len(classes)))
    for split in SPLITS if features is None else SPLITS[2:]:
        if dataset.sizes[split]:
            logits[splits == split] = predict(split) - np.log(np.where(counts, counts, np.nan))
    if features is not None:
        folds = assign_folds(used[: len(features)])
        logits[: len(features)] = cross_validate(features, labels[: len(features)], folds, len(classes))

    rows, positions = _with_copies(used, manifest)
    labels = np.array([class_index[str(row.target)] for row in rows])
    known = np.flatnonzero(~np.isnan(logits[positions, labels]))
    positions, labels, logits = positions[known], labels[known], logits[positions[known]]
    # The rows of one model are fitted together. The first part is held out, and informs the second.
    is_first = splits[positions] != ("train" if features is None else "test")
    posterior, pairs = np.empty_like(logits), np.zeros((len(classes), len(classes)))
    for part in filter(np.any, (is_first, ~is_first)):
        posterior[part] = infer_classes(logits[part], labels[part], pairs)
        pairs = count_pairs(posterior[part], labels[part])

    posterior[np.arange(len(labels)), labels] = 0
    scores, agrees = posterior.sum(axis=1), np.nanargmax(logits, axis=1) == labels
    if features is None and is_first.any():
        # Fitting shrinks a wrong label's margin but tends to keep its rank, so ranks get held-out scores.
        own = logits[~is_first, labels[~is_first]] - np.nanmax(logits[~is_first], axis=1)
        by_rank = np.sort(scores[is_first])[::-1][own.argsort().argsort() * is_first.sum() // len(own)]
        scores[~is_first] = np.maximum(scores[~is_first], by_rank)
    listed = [at for at in np.argsort(-scores, kind="stable") if scores[at] >= MIN_SCORE and not agrees[at]]
    findings = []
    for at in listed:
        row, suggested = rows[known[at]], classes[posterior[at].argmax()]
        findings.append(Finding(row.name, str(row.target), suggested, round(float(scores[at]), 4), row.split))

    notes = [FITTED_NOTE if features is None else CROSS_VALIDATED_NOTE]
    if recalls := [agrees[is_first & (labels == label)].mean() for label in np.unique(labels[is_first])]:
        notes.append(
            f"The balanced accuracy on held-out labels is {np.mean(recalls):.0%}, and chance is "
            f"{1 / len(classes):.0%}. The closer the two are, the less the audit can tell."
        )
    if unchecked := len(rows) - len(known):
        notes.append(f"{unchecked:,} were not checked: their class has no other examples to learn from.")
    return Audit(findings, len(known), notes), positions[listed].tolist()


def assign_folds(rows: Sequence[Row]) -> NDArray[np.int64]:
    """Return each row's fold. A group and its copies share one, and each class is spread over all folds."""
    parent: dict[str, str] = {}

    def root(group: str) -> str:
        while (above := parent.setdefault(group, group)) != group:
            parent[group], group = parent[above], above
        return group

    first_group: dict[str, str] = {}
    for row in rows:
        parent[root(row.group)] = root(first_group.setdefault(row.digest, row.group))
    in_order = dict.fromkeys(root(row.group) for row in sorted(rows, key=lambda row: str(row.target)))
    fold = {group: index % FOLDS for index, group in enumerate(in_order)}
    return np.array([fold[root(row.group)] for row in rows])


def cross_validate(features: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int) -> np.ndarray:
    """Return each row's logits from a linear model that was fitted to the other folds."""
    from sklearn.linear_model import LogisticRegression  # Slow to import, and `evaluate` needs none of it.

    features = features - features.mean(axis=0)
    # At unit length the default penalty is strong enough that wrong labels are not learnt.
    features /= np.sqrt(np.square(features).sum(axis=1).mean()) or 1
    logits = np.full((len(labels), classes), np.nan)
    for fold in np.unique(folds):
        held_out = folds == fold
        if len(np.unique(labels[~held_out])) > 1:
            model = LogisticRegression(class_weight="balanced", max_iter=300)
            model.fit(features[~held_out], labels[~held_out])
            logits[np.ix_(held_out, model.classes_)] = model.predict_log_proba(features[held_out])
        emit(Progress("cross-validating", int(fold) + 1, FOLDS))
    return logits


def infer_classes(logits: np.ndarray, labels: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Return the probability of each true class, given an example's logits and its label.

    Fits a temperature, and how often each class gets each label, so that the model's errors on hard
    examples are not taken for wrong labels. `earlier` holds such counts from other examples.
    """
    logits = np.fmax(logits - np.fmax.reduce(logits, axis=1, keepdims=True), MIN_LOGIT)
    is_label = labels[:, None] == np.arange(logits.shape[1])
    frequency = (is_label.sum(axis=0) + 1) / (len(labels) + logits.shape[1])

    def fit(scale: float) -> tuple[float, np.ndarray]:
        predicted = frequency * np.exp(scale * logits)
        predicted /= predicted.sum(axis=1, keepdims=True)
        posterior = 0.98 * is_label + 0.02 * predicted
        for _ in range(EM_STEPS):
            counts = earlier + count_pairs(posterior, labels)
            noise = (counts.sum() - counts.trace() + 0.2) / (counts.sum() + 20)  # 1% with no examples.
            expected = np.where(is_label, 1 - noise, noise * frequency[labels, None] / (1 - frequency))
            # Leave out the example's own counts, or each would vouch for itself.
            others = (counts.T[labels] - posterior + SMOOTHING * expected).clip(1e-12)
            joint = predicted * others / (counts.sum(axis=1) - posterior + SMOOTHING)
            posterior = joint / joint.sum(axis=1, keepdims=True)
        return np.log(joint.sum(axis=1)).mean() - NOISE_PENALTY * noise, posterior

    return max(map(fit, np.unique(SCALES.clip(_min_scale(logits, is_label)))), key=lambda each: each[0])[1]


def count_pairs(posterior: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the expected number of examples for each true class (rows) and label (columns)."""
    return np.array([np.bincount(labels, column, posterior.shape[1]) for column in posterior.T])


def _with_copies(used: list[Row], manifest: Manifest) -> tuple[list[Row], np.ndarray]:
    """Add the copies that `prepare` left out. Each has a label of its own, and its original's position."""
    position = {row.digest: index for index, row in enumerate(used)}
    copies = {row.digest: row.copy_of for row in manifest.rows if row.copy_of}
    found = [
        (row, position.get(row.copy_of, position.get(copies.get(row.copy_of, "")))) for row in manifest.rows
    ]
    pairs = [*zip(used, range(len(used)), strict=True), *(pair for pair in found if pair[1] is not None)]
    return [row for row, _ in pairs], np.array([index for _, index in pairs])


def _min_scale(logits: np.ndarray, is_label: np.ndarray) -> float:
    """Return half the scale that would calibrate Gaussian margins, from statistics that errors hardly move.

    Where classes lie far apart, wrong labels would otherwise pass for the model's overconfidence.
    """
    margins = logits[is_label] - np.where(is_label, -np.inf, logits).max(axis=1)
    deviation = 1.48 * np.median(np.abs(margins - np.median(margins)))
    return float(np.clip(np.median(margins) / (deviation**2 or 1e-9), 0, SCALES[-1]))
