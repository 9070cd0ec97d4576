"""The comparisons of `train/table` and `train/text`. Each of our runs is a whole process in a new home."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from comparisons import BASELINES, OURS, Bench, Round, Side, run_command
from trainshed.config.loading import load_config
from watching import Watched, watched

FORMATS = {"test_accuracy": "accuracy {:.2%}", "test_auc": "AUC {:.4f}", "test_rmse": "RMSE {:,.0f}"}
TIMES_THE_ROWS = 10


class TableBench(Bench):
    autogluon: Path | None = None  # A Python that has it. It cannot share an environment with trainshed.

    def adult(self) -> Iterator[Round]:
        return self._against_trees(self.data.copy_of("adult/train.csv").parent, "income")

    def california(self) -> Iterator[Round]:
        table = pd.read_csv(self.data.copy_of("housing.csv"))
        is_test = np.random.default_rng(0).permutation(len(table)) < len(table) // 5
        (folder := self.scratch / "california").mkdir()
        table[~is_test].to_csv(folder / "train.csv", index=False)
        table[is_test].to_csv(folder / "test.csv", index=False)
        return self._against_trees(folder, "median_house_value")

    def banking(self) -> Iterator[Round]:
        folder = self.data.copy_of("banking77/train.csv").parent
        encoder = load_config("train/text", ["data.source=.", "data.target=any"]).model.named_checkpoint
        while True:
            theirs = self._baseline(
                "text_probe.py", folder, encoder
            )  # First, since it downloads the encoder.
            ours = self._in_a_new_home("train/text", folder, "data.target=category")
            yield {OURS: _side(ours, ours.result["metrics"]), "probe": _side(theirs, theirs.result)}

    def bike(self) -> Iterator[Round]:
        """Retrains before each month of 2012, and lets the champion predict it. It has one round."""
        file, home = self.data.copy_of("hour.csv"), self.scratch / "bike-home"
        hours, known, coming = pd.read_csv(file), self.scratch / "known.csv", self.scratch / "coming.csv"
        settings = "data.target=cnt", "data.time=dteday", "data.ignore=[casual,registered]"
        runs, errors = [], []
        for month in (f"2012-{number:02}" for number in range(1, 13)):
            hours[hours.dteday < month].to_csv(known, index=False)
            (rows := hours[hours.dteday.str.startswith(month)]).to_csv(coming, index=False)
            runs.append(watched(home, *run_command("train/table", known, *settings)))
            lines = watched(home, "-m", "trainshed", "predict", "table", coming).output.splitlines()
            errors.append((rows.cnt - [json.loads(line)["prediction"] for line in lines]).abs())
        promoted = sum(run.result["model"]["promoted"] for run in runs)
        by_month = " ".join(f"{each.mean():.0f}" for each in errors)
        score = f"MAE {pd.concat(errors).mean():.1f} (by month: {by_month}), {promoted} promoted"
        sides = {OURS: Side(sum(run.seconds for run in runs), max(run.together for run in runs), score)}
        for name in ("once", "monthly"):
            theirs = self._baseline("bike_monthly.py", file, name)
            sides[name] = Side(theirs.seconds, theirs.together, f"MAE {theirs.result['mae']:.1f}")
        yield sides

    def memory(self) -> Iterator[Round]:
        """Adult at ten times its rows, beside a run on 500 of them, which shows what is not the table's."""
        folder, random = self.data.copy_of("adult/train.csv").parent, np.random.default_rng(0)
        table = pd.concat([pd.read_csv(file) for file in sorted(folder.glob("*.csv"))] * TIMES_THE_ROWS)
        table["fnlwgt"] += random.integers(-999, 1000, len(table))  # Else the rows would be copies.
        sides = {}
        for name, rows in {OURS: table, "500 rows": table[:500]}.items():
            rows.to_csv(file := self.scratch / "adult.csv", index=False)
            home, settings = (
                self.scratch / f"memory-{len(rows)}",
                ("data.target=income", "model.max_trees=300"),
            )
            run = watched(home, *run_command("train/table", file, *settings))
            on_disk, in_memory = file.stat().st_size / 1e6, rows.memory_usage(deep=True).sum() / 1e6
            sizes = f"{on_disk:.0f} MB as CSV, {in_memory:.0f} MB"
            peaks = f"the flow {run.own:,.0f} MB, the largest worker {run.largest_worker:,.0f} MB"
            rows[len(rows) // 100 :].to_csv(file, index=False)
            again = watched(home, *run_command("train/table", file, *settings))
            night = f"{again.together:,.0f} MB and {again.seconds:.0f} s with a champion to compare"
            sides[name] = Side(run.seconds, run.together, f"{peaks}; {night}; the table is {sizes} in pandas")
        yield sides

    def _against_trees(self, folder: Path, target: str) -> Iterator[Round]:
        while True:
            ours = self._in_a_new_home("train/table", folder, f"data.target={target}")
            plain = self._baseline("table_trees.py", folder, target)
            sides = {OURS: _side(ours, ours.result["metrics"]), "scikit-learn": _side(plain, plain.result)}
            if self.autogluon:
                theirs = watched(
                    self.home, BASELINES / "table_autogluon.py", folder, target, python=self.autogluon
                )
                sides["AutoGluon"] = _side(theirs, theirs.result)
            yield sides

    def _in_a_new_home(self, recipe: str, source: Path, *arguments: str) -> Watched:
        with tempfile.TemporaryDirectory(dir=self.scratch) as home:
            return watched(Path(home), *run_command(recipe, source, *arguments))


def _side(run: Watched, metrics: dict[str, float]) -> Side:
    scores = [text.format(metrics[name]) for name, text in FORMATS.items() if name in metrics]
    return Side(run.seconds, run.together, ", ".join(scores))
