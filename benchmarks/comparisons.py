"""What `bench.py` compares. Each generator yields one round after another, in which every side runs once."""

import itertools
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from real_data import RealData
from trainshed.config.loading import load_config
from trainshed.deployments.servers import QUIET_ENVIRONMENT
from trainshed.tracking.location import database_url
from watching import Watched, watched

HERE = Path(__file__).parent
BASELINES = HERE / "baselines"
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
OURS = "ours"


@dataclass(frozen=True)
class Side:
    seconds: float
    megabytes: float
    score: str = ""


Round = dict[str, Side]


class Bench:
    """Our side is always the whole `trainshed run`, as a user types it, with one home for all rounds."""

    def __init__(self, data: RealData, scratch: Path, qa_model: str, questions: int) -> None:
        self.data, self.scratch, self.qa_model, self.questions = data, scratch, qa_model, questions
        self.home = scratch / "home"

    def mlp(self) -> Iterator[Round]:
        folder, epochs = self.data.imagenette, 4
        while True:
            yield {
                OURS: self._our_epoch("train/imagenette-mlp", folder, epochs),
                "decoding": self._their_epoch("mlp_fit.py", folder, epochs, "decoding"),
                "caching": self._their_epoch("mlp_fit.py", folder, epochs, "caching"),
            }

    def jets(self) -> Iterator[Round]:
        sizes, epochs = load_config("train/jets").model.options, 6
        while True:
            yield {
                OURS: self._our_epoch("train/jets", self.data.jets, epochs),
                "padded": self._their_epoch(
                    "pfn_padded.py", self.data.jets, epochs, sizes["phi_sizes"], sizes["f_sizes"]
                ),
            }

    def search(self) -> Iterator[Round]:
        search, jets, epochs = load_config("search/pfn").search, self.data.jets, 10
        assert search
        grid = [(each.model.options["phi_sizes"], each.model.options["f_sizes"]) for each in search.checked]
        self._run("train/jets", jets, "train.epochs=0")  # Makes the home's databases.
        while True:
            ours = self._run("search/pfn", jets, f"train.epochs={epochs}", "train.patience=null", "--refresh")
            trials = [self._baseline("pfn_padded.py", jets, epochs, *sizes) for sizes in grid]
            assert len(trials) == len(ours.result["trials"])
            yield {
                OURS: Side(
                    ours.seconds,
                    ours.together,
                    _accuracy(max(trial["metrics"]["val_accuracy"] for trial in ours.result["trials"])),
                ),
                "processes": Side(
                    sum(trial.seconds for trial in trials),
                    max(trial.together for trial in trials),
                    _accuracy(max(trial.result["val_accuracy"] for trial in trials)),
                ),
            }

    def qa(self) -> Iterator[Round]:
        file = self.data.some_questions(self.questions)
        settings = (
            *(f"model.pretrained={self.qa_model}", "train.epochs=1", "data.val_share=0"),
            *(f"data.test_source={self.data.some_questions(12)}", "--refresh"),
        )
        while True:
            ours = self._run("finetune/squad", file, *settings)
            sides = {OURS: Side(self._history(ours, "epoch_seconds")[0].value, ours.together)}
            for batching in ("padded", "grouped"):
                theirs = self._baseline("qa_trainer.py", file, self.qa_model, batching)
                sides[batching] = Side(theirs.result["seconds"], theirs.together)
            yield sides

    def spans(self) -> Iterator[Round]:
        while True:
            ours, loop = (
                watched(self.home, HERE / "span_decoding.py", self.data.squad_dev, SMALL_BERT, side)
                for side in (OURS, "loop")
            )
            pairs = list(zip(ours.result["answers"], loop.result["answers"], strict=True))
            equal = f"{sum(one == other for one, other in pairs):,} of {len(pairs):,} answers equal"
            yield {
                OURS: Side(ours.result["seconds"], ours.together, equal),
                "loop": Side(loop.result["seconds"], loop.together),
            }

    def cached(self) -> Iterator[Round]:
        job = "train/imagenette", self.data.imagenette, "train.epochs=0"
        self._run(*job)
        home = self.scratch / "their-home"
        empty = home, BASELINES / "empty_flow.py", database_url("sqlite", home / "mlflow.db")
        watched(*empty)  # Makes its databases.
        while True:
            ours, dry, theirs = self._run(*job), self._run(*job, "--dry-run"), watched(*empty)
            assert all(task["cached"] for run in (ours, dry) for task in run.result["tasks"])
            runs = {OURS: ours, "dry run": dry, "empty flow": theirs}
            yield {name: Side(run.seconds, run.together) for name, run in runs.items()}

    def rerun(self) -> Iterator[Round]:
        while True:
            with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
                photos = shutil.copytree(self.data.imagenette, Path(scratch, "photos"), copy_function=os.link)
                command = run_command("train/imagenette-mlp", photos, "train.epochs=0", "model.hidden=[1]")
                first = watched(Path(scratch, "home"), *command)
                for file in sorted(photos.glob("*/*/*"))[::100]:
                    with Image.open(file) as image:
                        ImageOps.mirror(image).save(file.with_stem(f"{file.stem}-mirrored"))
                again = watched(Path(scratch, "home"), *command)
            yield {OURS: _task(again, "prepare"), "first": _task(first, "prepare")}

    def _our_epoch(self, recipe: str, source: Path, epochs: int) -> Side:
        """From the end of one to the end of the next, so validation and the checkpoint count."""
        run = self._run(recipe, source, f"train.epochs={epochs}", "train.patience=null", "--refresh")
        history = self._history(run, "val_accuracy")
        ends = [each.timestamp / 1000 for each in history]
        return Side(_median_step(ends), run.together, _accuracy(history[-1].value))

    def _their_epoch(self, script: str, *arguments: object) -> Side:
        run = self._baseline(script, *arguments)
        return Side(
            _median_step(run.result["epoch_ends"]), run.together, _accuracy(run.result["val_accuracy"])
        )

    def _run(self, recipe: str, source: Path, *arguments: str) -> Watched:
        return watched(self.home, *run_command(recipe, source, *arguments))

    def _baseline(self, script: str, *arguments: object) -> Watched:
        return watched(self.home, BASELINES / script, *arguments)

    def _history(self, run: Watched, metric: str) -> list[Any]:
        os.environ.update(QUIET_ENVIRONMENT)
        from mlflow import MlflowClient  # Only now, with its telemetry off.

        client = MlflowClient(database_url("sqlite", self.home / "mlflow.db"))
        return sorted(
            client.get_metric_history(run.result["mlflow_run_id"], metric), key=lambda each: each.step
        )


def run_command(recipe: str, source: Path, *arguments: str) -> list[str]:
    return ["-m", "trainshed", "run", recipe, f"data.source={source}", *arguments, "--json"]


def _task(run: Watched, name: str) -> Side:
    (task,) = (task for task in run.result["tasks"] if task["name"] == name)
    assert not task["cached"]
    return Side(task["seconds"], run.own)


def _median_step(ends: list[float]) -> float:
    """Leaves out the first epoch, in which both sides trace their graphs."""
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))


def _accuracy(share: float) -> str:
    return f"val {share:.1%}"
