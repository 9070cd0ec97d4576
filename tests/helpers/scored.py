"""Scores made-up outputs through a packaged classifier's `Scorer`, with no data on disk."""

from types import SimpleNamespace

from trainshed.data.manifest import Row
from trainshed.problems.evaluation import make_scorer, summarise
from trainshed.problems.problem import Problem
from trainshed.problems.scorer import Scoring
from trainshed.records import Dataset


def summarised(name, labels, outputs, titles=None, **attributes):
    """Return the scorer and the scores of a model that gave `outputs` on the test split."""
    classes = titles or list(map(str, range(outputs.shape[1])))
    dataset = Dataset.model_construct(classes=classes, class_titles=classes, task=None)
    scorer = make_scorer(Problem(name), Scoring(dataset, "test"))
    rows = [Row(str(number), str(number), classes[label], "", "test") for number, label in enumerate(labels)]
    vars(scorer).update(examples=rows, **attributes)
    scorer.model = SimpleNamespace(metadata={"classes": classes}, serving={})
    return scorer, summarise(Problem(name), scorer, scorer.model, outputs)
