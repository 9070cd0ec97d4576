"""The one scoring path: puts a split's examples to a model as it is served, and computes metrics.

It runs on a worker, for `evaluate`, for a search's `score`, for the gate and for `trainshed audit`.
"""

import math
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.cache.atomic import atomic_write
from trainshed.cache.digests import digest_of
from trainshed.cache.home import cache_folder
from trainshed.cache.keys import fingerprint
from trainshed.data.prepared import open_features
from trainshed.data.settings import DataSettings
from trainshed.data.sources.fetch import open_source
from trainshed.engines.batches import Rows, in_batches
from trainshed.engines.run import start_framework
from trainshed.errors import InputError, list_some
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.plotting import plot_curves
from trainshed.problems.classification.audit import Audit, audit_labels
from trainshed.problems.classification.scorer import ClassificationScorer
from trainshed.problems.interface import ExampleScores
from trainshed.problems.packaging import Packaging, package
from trainshed.problems.problem import Problem
from trainshed.problems.registered import EvaluationSet, RegisteredModel
from trainshed.problems.scorer import Outputs, Scorer, Scoring
from trainshed.problems.tracebacks import running_user_code
from trainshed.records import REPORT, SPLITS, VAL_OUTPUTS, Dataset, Devices, Model, Scores, Source, Split
from trainshed.serving.onednn import avoid_batch_of_one

FORMAT = 2  # Of the cached outputs.
RECHECKED_ROWS = 16
TOLERANCE = 1e-3


def score_validation(
    problem: Problem, model: Model, dataset: Dataset, devices: Devices, settings: Any
) -> Scores:
    """Calibrate the model on the validation split, and return its scores there."""
    device = start_framework(devices, 0)
    with running_user_code(traced=not problem.is_packaged):
        scorer = make_scorer(problem, Scoring(dataset, "val", settings=settings))
        packaging = replace(package(problem, model), device=device)
        packaging = replace(packaging, serving=scorer.calibrate(packaging))
        if not dataset.sizes["val"]:
            return Scores(metrics={}, beats_baseline=False, serving=packaging.serving)
        if (at_hand := model.folder / VAL_OUTPUTS).exists():
            outputs = np.load(at_hand)
        else:
            outputs = _predict(scorer, scorer.predict_prepared, packaging, _all_rows(scorer))
        scores = summarise(problem, scorer, packaging, outputs)
    emit(Metrics({f"kept_{name}": value for name, value in scores.metrics.items()}))
    return scores


def evaluate(
    problem: Problem,
    model: Model,
    dataset: Dataset,
    source: Source,
    data: DataSettings,
    devices: Devices,
    settings: Any,
    evaluators: dict[str, RegisteredModel],
    out: Path,
) -> Scores:
    """Score the model on the raw test examples, beside the baseline, and write its report."""
    serving = score_validation(problem, model, dataset, devices, settings).serving
    packaging = replace(package(problem, model, serving), device=start_framework(devices, 0))
    scoring = Scoring(dataset, "test", {}, settings, evaluators, data, open_source(source, data))
    with running_user_code(traced=not problem.is_packaged):
        scorer = make_scorer(problem, scoring)
        outputs = _predict_what_is_new(scorer, packaging, _outputs_file(problem, packaging.uuid))
        if not problem.serving_module:
            _warn_if_batch_matters(scorer, packaging, outputs)
        scores = summarise(problem, scorer, packaging, outputs)
        emit(Metrics(scores.metrics))
        scorer.report(packaging, outputs, out / REPORT)
    # For the gate, today and for as long as this model is the champion.
    _store(
        _outputs_file(problem, packaging.uuid), dict(zip(scorer.cache_keys(packaging), outputs, strict=True))
    )
    if model.curves:
        plot_curves(model.curves, model.kept_epoch, out / REPORT / "curves.png")
    if not scores.beats_baseline:
        name = scores.main_metric.removeprefix("test_")
        ours, trivial = (scores.metrics.get(f"{prefix}_{name}", math.nan) for prefix in ("test", "baseline"))
        warn(
            f"The model does not beat the baseline: its test_{name} is {ours:.4g}, "
            f"and {scorer.baseline_name} gets {trivial:.4g}."
        )
    return scores


def evaluation_set(
    problem: Problem, dataset: Dataset, source: Source, data: DataSettings, devices: Devices
) -> EvaluationSet:
    """Return the test set for the gate. Each model reads the raw examples with its own preprocessing."""
    device = start_framework(devices, 0).replace("mps", "cpu")  # A champion of 0.1.0 raises on mps.
    scorer = make_scorer(problem, Scoring(dataset, "test", data=data, files=open_source(source, data)))

    def score_model(model: RegisteredModel, rows: Rows) -> ExampleScores:
        model.device = device

        def predict(missing: Rows) -> Outputs:
            return _predict(scorer, scorer.predict, model, missing, may_refuse=True)

        outputs = cached_outputs(_outputs_file(problem, model.uuid), scorer.cache_keys(model), rows, predict)
        refused = rows[_is_refused(outputs)]
        if len(refused) == len(rows):
            scorer.predict(model.load(), rows[:2])  # Raises the model's own reason.
        if len(refused):
            # Else one example in a form that is new to the champion would keep it for ever.
            warn(
                f"The champion refuses {len(refused):,} of {len(rows):,} test examples, which count as "
                f"its mistakes: {list_some(scorer.examples[row].name for row in refused)}."
            )
        return scorer.score(model, outputs, rows)

    rows = scorer.examples
    classes = [str(row.target) for row in rows] if dataset.classes else []
    digests, groups = [row.digest for row in rows], [row.group for row in rows]
    return EvaluationSet(digests, groups, score_model, classes, scorer.digests, dataset.task)


def audit(problem: Problem, folder: Path, dataset: Dataset, features: Dataset | None, sheet: Path) -> Audit:
    """Find the labels that look wrong to a registered classifier, and plot the likeliest in `sheet`."""
    model = RegisteredModel(folder)

    def predict(split: Split) -> Outputs:
        scorer = scorers[split]
        assert isinstance(scorer, ClassificationScorer)
        outputs = _predict(scorer, scorer.predict_prepared, model, _all_rows(scorer))
        return scorer.in_todays_classes(model, outputs)

    with running_user_code(traced=False):
        scorers = {split: problem.load("Scorer")(Scoring(dataset, split)) for split in SPLITS}
        embedded = [open_features(features, split).features for split in SPLITS[:2]] if features else []
        result, positions = audit_labels(dataset, predict, np.concatenate(embedded) if embedded else None)
        places = [(scorers[split], row) for split in SPLITS for row in range(dataset.sizes[split])]
        scorers["test"].plot_findings(result, [places[position] for position in positions], sheet)
    return result


def cached_outputs(file: Path, keys: list[str], rows: Rows, predict: Callable[[Rows], Outputs]) -> Outputs:
    """Return `predict(rows)`, computing only the rows whose keys are not yet in `file`."""
    known = _load(file)
    missing = np.array([row for row in rows if keys[row] not in known], np.int64)
    if len(missing):
        known |= zip((keys[row] for row in missing), predict(missing), strict=True)
        _store(file, known)
    return np.array([known[keys[row]] for row in rows])


def make_scorer(problem: Problem, scoring: Scoring) -> Scorer:
    metrics = problem.load("METRICS") if problem.has("METRICS") else {}
    scorer: Scorer = problem.load("Scorer")(replace(scoring, metrics=metrics))
    return scorer


def _all_rows(scorer: Scorer) -> Rows:
    return np.arange(len(scorer.examples))


def _predict(
    scorer: Scorer,
    method: Callable[[Any, Rows], Outputs],
    model: Packaging | RegisteredModel,
    rows: Rows,
    may_refuse: bool = False,
) -> Outputs:
    """Return the model's outputs, batch by batch. With `may_refuse`, a row that it refuses is NaN."""
    predictor, outputs = model.load(), []
    predict = avoid_batch_of_one(lambda batch: method(predictor, batch))

    def predict_or_refuse(batch: Rows) -> Outputs:
        try:
            return np.asarray(predict(batch))
        except ValueError:
            if not may_refuse or not (width := scorer.output_width(model)):
                raise
        # A model refuses a whole batch for one row, so halve the batch until that row stands alone.
        if half := len(batch) // 2:
            return np.concatenate([predict_or_refuse(batch[:half]), predict_or_refuse(batch[half:])])
        return np.full((1, width), np.nan, np.float32)

    for number, batch in enumerate(in_batches(rows, scorer.batch_size)):
        outputs.append(predict_or_refuse(batch))
        done = number * scorer.batch_size + len(batch)
        emit(Progress(f"scoring {model.label or scorer.split}", done, len(rows)))
    return np.concatenate(outputs)


def _predict_what_is_new(scorer: Scorer, model: Packaging, stored_file: Path) -> Outputs:
    """Return the split's outputs. Those known already count if the served model agrees on a few."""
    known = scorer.outputs_at_hand(model)
    if scorer.reuses_outputs and (stored := _load(stored_file)):
        known |= {row: stored[key] for row, key in enumerate(scorer.cache_keys(model)) if key in stored}
    if not known:
        return _predict(scorer, scorer.predict, model, _all_rows(scorer))
    sample = np.random.default_rng(0).permutation(sorted(known))[:RECHECKED_ROWS]
    served = _predict(scorer, scorer.predict, model, sample)
    if not np.allclose(served, [known[row] for row in sample], rtol=TOLERANCE, atol=TOLERANCE):
        emit(Note("the served model differs from what is stored for it, so it predicts every example"))
        known = {}
    if len(new := np.setdiff1d(_all_rows(scorer), list(known))):
        known |= zip(new, _predict(scorer, scorer.predict, model, new), strict=True)
    reused = f"took {len(known) - len(new):,} from stored features or outputs"
    emit(Note(f"predicted {len(new):,} example(s), {reused}, and checked {len(sample)} of those"))
    return np.array([known[row] for row in _all_rows(scorer)])


def _warn_if_batch_matters(scorer: Scorer, model: Packaging, outputs: Outputs) -> None:
    """Ask about a few rows again, in reverse, since a service sends other batches than we did."""
    rows = _all_rows(scorer)[:RECHECKED_ROWS][::-1]
    if outputs.dtype.kind == "f":
        again = scorer.predict(model.load(), rows)
        if not np.allclose(again, outputs[rows], rtol=0.01, atol=0.02 * outputs.std()):
            warn(
                "The model's answer for a row changes with the other rows, their order or chance, so its "
                "scores will not hold in service. Does `load` sort rows, fit something, or leave dropout on?"
            )


def _is_refused(outputs: Outputs) -> np.ndarray:
    if outputs.dtype.kind != "f":
        return np.zeros(len(outputs), bool)
    return np.asarray(np.isnan(outputs.reshape(len(outputs), -1)).any(axis=1))


def summarise(problem: Problem, scorer: Scorer, model: Packaging, outputs: Outputs) -> Scores:
    """Return the metrics of all the split's examples, and the baseline's."""
    rows, split = _all_rows(scorer), scorer.split
    results, baseline = scorer.score(model, outputs, rows), scorer.baseline()
    names = dict.fromkeys([*scorer.standard_metrics, *scorer.scoring.metrics])
    ours = {name: results.score(name, np.ones(len(rows), np.int64)) for name in names}
    main = problem.main_metric or scorer.main_metric
    if main not in ours:
        raise InputError(f"{problem.name} has no metric {main}. Give it METRICS, or a Scorer for its task.")
    sign = 1 if problem.metrics(scorer.dataset.task).get(main) == "maximize" else -1
    prefix = "baseline" if split == "test" else f"{split}_baseline"
    metrics = {
        **{f"{split}_{name}": value for name, value in ours.items()},
        **scorer.more_metrics(model, outputs),
        **{f"{prefix}_{name}": value for name, value in baseline.items()},
    }
    trivial = baseline.get(main, math.nan)  # Where it has no score, as for a correlation, any score beats it.
    is_better = math.isnan(trivial) or (
        sign * (ours[main] - trivial) > 0 and not math.isclose(ours[main], trivial)
    )
    return Scores(
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        beats_baseline=math.isfinite(ours[main]) and is_better,
        main_metric=f"{split}_{main}",
        serving=model.serving,
    )


def _outputs_file(problem: Problem, model: str) -> Path:
    code = fingerprint([problem.module("Scorer")], problem.folders)
    return cache_folder() / "outputs" / digest_of([FORMAT, model, code])[:32] / "outputs.npz"


def _load(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(file) as stored:
        os.utime(file.parent)  # For `trainshed gc`, its age counts from its last use.
        return dict(zip(stored["keys"].tolist(), stored["outputs"], strict=True))
    return {}


def _store(file: Path, outputs: dict[str, Any]) -> None:
    with atomic_write(file) as written:
        np.savez(written, keys=list(outputs), outputs=np.array(list(outputs.values())), allow_pickle=False)
