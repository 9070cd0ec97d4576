"""The default `Scorer`, which follows from `data.task`."""

from trainshed.problems import scorer
from trainshed.problems.classification.scorer import ClassificationScorer
from trainshed.problems.multilabel import MultilabelScorer
from trainshed.problems.regression import RegressionScorer

SCORERS: dict[str | None, type[scorer.Scorer]] = {
    "classification": ClassificationScorer,
    "regression": RegressionScorer,
    "multilabel": MultilabelScorer,
}


def Scorer(scoring: scorer.Scoring) -> scorer.Scorer:
    return SCORERS.get(scoring.dataset.task, scorer.Scorer)(scoring)
