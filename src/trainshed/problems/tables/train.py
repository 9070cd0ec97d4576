"""Fits gradient-boosted trees. Early stopping finds how many, and a second fit adds the validation rows."""

import math
import time
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainshed.cache.atomic import read_json, write_json
from trainshed.data.frames import column_kind
from trainshed.engines.run import Run
from trainshed.errors import InputError, suggest
from trainshed.events import Metrics, Note, Progress, emit
from trainshed.problems.tables.leaks import warn_of_leaks
from trainshed.problems.tables.settings import Trees
from trainshed.serving.columns import as_text
from trainshed.serving.tables import DESCRIPTION, TREES, answer, category_names, encode

FORMAT = 1
MIN_CATEGORY_ROWS = 5  # A rarer one teaches nothing, and its name could tell of one row.
MIN_INPUTS_PER_TREE = 5  # With fewer, a tree could not learn how they act together.
ROUNDS_PER_POINT = 50  # Of the logged curve.
ROUNDS_WITHOUT_VALIDATION = 300
MIN_IMPROVEMENT = 1e-5  # A fraction of the first loss. Classes that separate would else never stop.
# With the last two, the number of cores changes no tree.
FIXED = {"max_bin": 1023, "verbose": -1, "deterministic": True, "force_col_wise": True}


def fit(train: pd.DataFrame, val: pd.DataFrame, run: Run) -> None:
    settings, target = Trees(**run.params), str(run.target)
    encoding = dict(_encodings(train.drop(columns=target), settings.categorical))
    table = pd.concat([train, val], ignore_index=True)
    (inputs, columns), labels = encode(table, encoding), _labels(table[target], run.classes)
    categorical = [at for at, name in enumerate(columns) if isinstance(encoding[name], list)]
    boosting = Boosting(inputs, labels, categorical, _parameters(settings, labels, len(columns), run), run)

    is_known = ~np.isnan(labels)  # A class that only `val` has cannot be predicted.
    in_train = np.arange(len(table)) < len(train)
    rounds_per_row = ROUNDS_WITHOUT_VALIDATION / len(train)
    if run.refit_of:
        rounds_per_row = read_json(run.refit_of / DESCRIPTION)["rounds_per_row"]
    elif (in_val := is_known & ~in_train).any():
        first = boosting.until_no_better(in_train, in_val, settings.max_trees, settings.patience)
        run.log_val_predictions(answer(first, inputs[~in_train], run.classes))
        rounds_per_row = first.current_iteration() / len(train)
    trees = boosting.for_rounds(is_known, min(math.ceil(rounds_per_row * len(table)), settings.max_trees))

    emit(Metrics({"trees": trees.num_trees()}))
    (run.model_dir / TREES).write_bytes(trees.model_to_string().encode())
    description = {"encoding": encoding, "classes": run.classes, "rounds_per_row": rounds_per_row}
    write_json(run.model_dir / DESCRIPTION, {"format": FORMAT, **description})
    if not run.refit_of:
        gains = pd.Series(trees.feature_importance("gain"), columns).groupby(level=0).sum()
        warn_of_leaks(train, labels[in_train], encoding, gains, run)


class Boosting:
    """Runs LightGBM on some of the rows, with a checkpoint to go on from after a kill."""

    def __init__(
        self, inputs: NDArray[Any], labels: NDArray[Any], categorical: list[int], parameters: Any, run: Run
    ) -> None:
        self.inputs, self.labels, self.categorical = inputs, labels, categorical
        self.parameters, self.run, self.saved_at = parameters, run, time.monotonic()
        self.state = read_json(run.resume_from / "state.json") if run.resume_from else {"losses": []}

    def until_no_better(self, rows: Any, held_out: Any, max_rounds: int, patience: int) -> lightgbm.Booster:
        """Return the trees up to the round with the lowest validation loss."""
        losses: list[float] = self.state["losses"]

        def best() -> int:
            return int(np.argmax(np.array(losses) <= min(losses) + MIN_IMPROVEMENT * losses[0])) + 1

        def watch(status: Any) -> None:
            losses.append(status.evaluation_result_list[0][2])
            if len(losses) % ROUNDS_PER_POINT == 0:
                self.run.log({"val_loss": losses[-1]}, len(losses))
            if len(losses) - best() >= patience:
                raise lightgbm.EarlyStopException(status.iteration, status.evaluation_result_list)

        rounds = len(losses) if "second" in self.state else max_rounds
        trees = self._boost("first", rows, rounds, held_out, watch)
        self.state["first"] = trees.model_to_string(len(losses))
        emit(Note(f"the validation loss was lowest after {best():,} of {len(losses):,} rounds"))
        return lightgbm.Booster(model_str=trees.model_to_string(best()))

    def for_rounds(self, rows: Any, rounds: int) -> lightgbm.Booster:
        return self._boost("second", rows, rounds)

    def _boost(
        self, stage: str, rows: Any, rounds: int, held_out: Any = None, *watch: Any
    ) -> lightgbm.Booster:
        start = lightgbm.Booster(model_str=self.state[stage]) if stage in self.state else None
        if start and start.current_iteration() >= rounds:
            return start

        def save(status: Any) -> None:
            emit(Progress("boosting", status.iteration + 1, None if watch else rounds))
            if time.monotonic() - self.saved_at >= self.run.checkpoint_seconds:
                with self.run.checkpoint() as folder:
                    write_json(folder / "state.json", self.state | {stage: status.model.model_to_string()})
                self.saved_at = time.monotonic()

        data = lightgbm.Dataset(self.inputs[rows], self.labels[rows], categorical_feature=self.categorical)
        checks = [data.create_valid(self.inputs[held_out], self.labels[held_out])] if watch else []
        left = rounds - (start.current_iteration() if start else 0)
        return lightgbm.train(
            self.parameters,
            data,
            left,
            checks,
            init_model=start,
            keep_training_booster=True,
            callbacks=[lambda status: [each(status) for each in (*watch, save)]],
        )


def _encodings(inputs: pd.DataFrame, categorical: list[str]) -> Iterator[tuple[str, str | list[str]]]:
    if unknown := [name for name in categorical if name not in inputs]:
        advice = suggest(unknown[0], inputs)
        raise InputError(f"model.categorical names {unknown[0]}, which the model does not get. {advice}")
    for name, column in inputs.items():
        if (kind := column_kind(column)) in ("category", "text") or name in categorical:
            sizes = category_names(column).value_counts()
            yield name, sorted(sizes.index[sizes >= min(MIN_CATEGORY_ROWS, len(column) // 20)])
        else:
            yield name, "date" if kind == "date" else "number"


def _labels(column: pd.Series, classes: list[str]) -> NDArray[np.float64]:
    if classes:
        codes = {name: code for code, name in enumerate(classes)}
        column = column.map({value: codes.get(as_text(value), np.nan) for value in column.unique()})
    return np.asarray(column.to_numpy(np.float64, na_value=np.nan))


def _parameters(settings: Trees, labels: NDArray[np.float64], inputs: int, run: Run) -> dict[str, Any]:
    if (classes := len(run.classes)) and settings.loss != "l2":
        raise InputError(f"model.loss={settings.loss} is for a regression, and the target has classes.")
    if settings.loss in ("poisson", "tweedie") and labels.min() < 0:
        raise InputError(
            f"model.loss={settings.loss} is for counts, and the target goes down to {labels.min():g}."
        )
    objective: dict[str, Any] = {"objective": settings.loss, "metric": "l2"}
    if classes:
        objective = (
            {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
        )
    own = settings.model_dump(exclude={"max_trees", "patience", "loss", "categorical"})
    own["feature_fraction"] = min(max(settings.feature_fraction, MIN_INPUTS_PER_TREE / inputs), 1)
    return FIXED | objective | own | {"seed": run.seed % 2**31}
