"""What every packaged kind of problem promises. To add a kind, describe it here and list it in KINDS."""

import base64
import importlib.metadata
import json
import shutil
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest

import trainshed.problems
from projects import (
    LONG_PASSAGE,
    GenerationProject,
    JetsProject,
    QaProject,
    TableProject,
    TextProject,
    colour_of,
)
from support import COLOURS, TASKS, Project, command, ran, serving
from trainshed.data.settings import DataSettings
from trainshed.engines.settings import TrainSettings
from trainshed.problems.problem import Problem
from trainshed.problems.qa.metrics import score_answers
from trainshed.problems.registered import RegisteredModel

CLASSES = sorted(COLOURS)
FRAMEWORKS = {"keras", "tensorflow", "torch", "transformers"}


class Kind:
    """One kind of problem, as a user meets it."""

    name: str  # Of its package.
    project_class: type[Project]
    metric: str  # The gate's default, without "test_".
    tasks = TASKS
    hooks = ["prepare", "open_split", "Scorer", "signature", "read_inputs", "objective"]  # Besides the two.
    reused = []  # Tasks that its first run finds in the cache.
    worse: list[str]  # Overrides for a second version that is clearly worse.
    verdict = "it is worse"  # On that version.
    metadata: dict  # Besides the format and the problem.
    inputs: list[str] | None
    outputs: list[str]
    libraries: list[str]  # Besides MLflow, NumPy and pandas.
    tolerance = 1e-6  # Between what evaluate scored and what the registered model gives.

    def predict_arguments(self, project):
        """Return the arguments with which `trainshed predict` goes through the test set."""
        raise NotImplementedError

    def request(self, project):
        """Return the body that asks a server for the same."""
        raise NotImplementedError

    def prediction(self, row):
        """Return what a row of `trainshed predict` and one of a server must agree on."""
        raise NotImplementedError

    def scores(self, project, rows):
        """Compute some of evaluate's metrics from such rows."""
        raise NotImplementedError

    def check_unusual_inputs(self, project, post, predictions):
        """Check what else its server must answer. It is here because a server takes long to start."""


class Classifier(Kind):
    outputs = ["label", "probability", "probabilities"]

    def labels(self, project):
        raise NotImplementedError

    def prediction(self, row):
        found = row["probabilities"]  # By name from `trainshed predict`, and in order from a server.
        return [found[name] for name in self.metadata["classes"]] if isinstance(found, dict) else found

    def scores(self, project, rows):
        classes, labelled = self.metadata["classes"], list(zip(rows, self.labels(project), strict=True))
        of_truth = [self.prediction(row)[classes.index(label)] for row, label in labelled]
        return {
            "test_accuracy": np.mean([row["label"] == label for row, label in labelled]),
            "test_loss": -np.log(of_truth).mean(),
        }


class Images(Classifier):
    name, project_class, metric = "images", Project, "accuracy"
    worse = ["train.epochs=1", "register.metric=loss", "register.min_examples=10"]
    metadata = {"classes": CLASSES}
    inputs = ["image"]
    libraries = ["pillow", "pillow_heif", "tensorflow"]

    def files(self, project):
        return sorted(project.photos.glob("val/*/*.png"))

    def labels(self, project):
        return [file.parent.name for file in self.files(project)]

    def predict_arguments(self, project):
        return [project.photos / "val", "--probabilities"]

    def request(self, project):
        encoded = [base64.b64encode(file.read_bytes()).decode() for file in self.files(project)]
        return {"dataframe_records": [{"image": image} for image in encoded]}


class Jets(Classifier):
    name, project_class, metric = "jets", JetsProject, "auc"
    worse = ["train.epochs=2", "register.metric=loss"]
    metadata = {"classes": ["0", "1"], "features": ANY, "pad_value": 0, "columns": 4}
    inputs = None
    libraries = ["tensorflow"]
    tolerance = 1e-4

    def labels(self, project):
        return map(str, project.test_labels)

    def predict_arguments(self, project):
        return [project.root / "test.npz", "--probabilities"]

    def request(self, project):
        return {"inputs": project.test_jets.tolist()}

    def check_unusual_inputs(self, project, post, predictions):
        reversed_and_padded = np.pad(project.test_jets[:, ::-1], [(0, 0), (0, 4), (0, 0)])
        rows = post({"inputs": reversed_and_padded.tolist()})
        assert list(map(self.prediction, rows)) == alike(predictions)


class Generation(Kind):
    name, project_class, metric = "generation", GenerationProject, "loss"
    reused = ["download", "validate", "context"]  # From its evaluator's run.
    worse, verdict = ["train.epochs=1", "evaluate.judge=null"], "it does not beat the baseline"
    metadata = {"draws": CLASSES}
    inputs, outputs = ["label", "seed"], ["image"]
    libraries = ["pillow", "tensorflow"]
    samples = [{"label": label, "seed": seed} for label in CLASSES for seed in (7, 8)]

    def predict_arguments(self, project):
        return ["--seed", 7, "--count", 2]

    def request(self, project):
        return {"dataframe_records": self.samples}

    def prediction(self, row):
        return Path(row["file"]).read_bytes() if "file" in row else base64.b64decode(row["image"])

    def scores(self, project, rows):
        shown = [colour_of(self.prediction(row)) for row in rows]
        right = [colour == sample["label"] for colour, sample in zip(shown, self.samples, strict=True)]
        return {"test_judge_accuracy": np.mean(right)}


class Qa(Kind):
    name, project_class, metric = "qa", QaProject, "f1"
    hooks = [*Kind.hooks[:-1], "publish"]
    worse = ["evaluate.max_answer_tokens=1"]
    metadata = {"base_model": ANY, "window": 40, "stride": 12, "max_passage_chars": ANY}
    inputs, outputs = ["question", "context"], ["answer", "score", "start", "end"]
    libraries = ["tokenizers", "torch", "transformers"]

    def predict_arguments(self, project):
        return [project.root / "test.jsonl"]

    def request(self, project):
        return {"dataframe_records": [{key: row[key] for key in self.inputs} for row in project.test_rows]}

    def prediction(self, row):
        return [row[key] for key in self.outputs]

    def scores(self, project, rows):
        right = [row["answers"]["text"] for row in project.test_rows]
        exact_match, f1 = score_answers([row["answer"] for row in rows], right).mean(axis=0)
        return {"test_exact_match": exact_match, "test_f1": f1}

    def check_unusual_inputs(self, project, post, predictions):
        rows = [{"question": "What colour is the kite?", "context": each} for each in (LONG_PASSAGE, "")]
        assert [row["answer"] for row in post({"dataframe_records": rows})] == ["PALE  yellow", ""]


class Tables(Classifier):
    name, project_class, metric = "tables", TableProject, "auc"
    hooks = ["features", "Scorer"]
    worse, verdict = ["model.max_trees=1", "model.num_leaves=2"], "it is worse"
    metadata = {"task": "classification", "target": "sales", "columns": ANY, "classes": ["busy", "quiet"]}
    inputs = ["day", "price", "shop", "rain"]
    libraries = ["lightgbm"]

    def labels(self, project):
        return project.test_rows[self.metadata["target"]]

    def predict_arguments(self, project):
        return [project.root / "test.csv", "--probabilities"]

    def request(self, project):
        rows = project.test_rows.iloc[:, ::-1].to_json(orient="records", date_format="iso")
        return {"dataframe_records": json.loads(rows)}

    def check_unusual_inputs(self, project, post, predictions):
        row = {"day": "2031-01-01", "price": 20, "shop": "a new one", "rain": None}
        assert len(post({"dataframe_records": [row]})) == 1
        with pytest.raises(KeyError, match="predictions"):
            post({"dataframe_records": [{"day": "2031-01-01", "price": 20, "rain": 1}]})


class Text(Tables):
    name, project_class, metric = "text", TextProject, "accuracy"
    tasks, hooks = [*TASKS[:4], "embed", *TASKS[4:]], ["features", "embed", "Scorer"]
    worse = ["train.word_weight=0", "train.c=1e-4"]
    metadata = Tables.metadata | {"target": "colour", "classes": CLASSES}
    inputs = ["message"]
    libraries = ["scikit-learn", "scipy", "tokenizers", "torch", "transformers"]
    tolerance = 1e-4

    def check_unusual_inputs(self, project, post, predictions):
        rows = post(
            {"dataframe_records": [{"message": text} for text in (f"{LONG_PASSAGE} red", "", None, 7)]}
        )
        assert (len(rows), rows[1]) == (4, rows[2])


KINDS = [Images(), Jets(), Generation(), Qa(), Tables(), Text()]


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: kind.name)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def project_class(kind):
    return kind.project_class


def alike(predictions):
    return [each if isinstance(each, bytes) else pytest.approx(each, abs=1e-5) for each in predictions]


def is_better(kind, score, other):
    return (
        score > other
        if Problem(f"trainshed.{kind.name}").metrics(None)[kind.metric] == "maximize"
        else score < other
    )


def test_every_packaged_kind_is_listed():
    packages = Path(trainshed.problems.__file__).parent.glob("*/settings.py")
    assert {kind.name for kind in KINDS} == {file.parent.name for file in packages} - {"defaults"}


def test_it_has_the_settings_and_the_hooks_of_the_interface(kind):
    problem = Problem(f"trainshed.{kind.name}")
    problem.check()
    assert issubclass(problem.setting("Data"), DataSettings)
    assert issubclass(problem.setting("Train"), TrainSettings)
    assert isinstance(problem.setting("TUNING"), dict)
    assert problem.main_metric == (kind.metric if problem.has("prepare") else None)  # A table's task decides.
    assert problem.serving_module == f"trainshed.serving.{kind.name}"
    assert [hook for hook in ("fit", "load", *kind.hooks) if not problem.has(hook)] == []


def test_the_first_run_registers_a_champion_with_a_score_beside_its_baseline(kind, project):
    summary, metrics = project.first, project.first["metrics"]
    assert ran(summary) == [name for name in kind.tasks if name not in kind.reused]
    registered = {"name": project.name, "version": 1, "promoted": True, "gate": None}
    assert summary["model"].items() >= registered.items()
    assert (project.versions(), project.aliases()) == ([1], {"champion": 1})
    assert is_better(kind, metrics[f"test_{kind.metric}"], metrics[f"baseline_{kind.metric}"])
    logged = project.mlflow.get_run(summary["mlflow_run_id"])
    assert logged.info.status == "FINISHED"
    assert logged.data.metrics.items() >= metrics.items()


def test_a_second_run_and_a_dry_run_are_all_cached_and_make_no_new_version(kind, project):
    assert ran(project.run()) == ["register"]  # The copy has an MLflow store of its own.
    planned, again = project.run(dry_run=True), project.run()
    assert [task["name"] for task in planned["tasks"]] == kind.tasks
    assert ran(planned) == ran(again) == []
    assert again["metrics"] == project.first["metrics"]
    assert (again["model"]["version"], again["model"]["promoted"]) == (1, False)
    assert project.versions() == [1]
    assert "worker.log" not in [file.path for file in project.mlflow.list_artifacts(again["mlflow_run_id"])]


def test_the_model_has_metadata_a_signature_and_pinned_requirements(kind, project):
    from mlflow.models import Model

    folder = project.model_folder()
    model = Model.load(folder)
    assert model.metadata == {"trainshed_format": 1, "problem": f"trainshed.{kind.name}", **kind.metadata}
    inputs, outputs = model.signature.inputs, model.signature.outputs
    assert (inputs and inputs.input_names(), outputs.input_names()) == (kind.inputs, kind.outputs)
    pins = [
        f"{name}=={importlib.metadata.version(name).partition('+')[0]}"
        for name in ["mlflow", "numpy", "pandas", *kind.libraries]
    ]
    assert sorted((folder / "requirements.txt").read_text().split()) == sorted(pins)
    assert RegisteredModel(folder).examples  # The gate leaves out what a champion was trained on.


def test_predict_and_a_server_with_no_trainshed_give_what_evaluate_scored(kind, project, home, capsys):
    shutil.rmtree(home / "cache")
    with serving(project.name, project.root) as post:
        done = command(capsys, "predict", project.name, *kind.predict_arguments(project))
        assert done.returncode == 0, done.stderr
        predicted, served = list(map(json.loads, done.stdout.splitlines())), post(kind.request(project))
        predictions = list(map(kind.prediction, predicted))
        assert list(map(kind.prediction, served)) == alike(predictions)
        for rows in (predicted, served):
            scores = kind.scores(project, rows)
            evaluated = {name: project.first["metrics"][name] for name in scores}
            assert scores == pytest.approx(evaluated, abs=kind.tolerance)

        if kind.name != "text":  # No text is common enough to be shown.
            [example] = post(json.loads((project.model_folder() / "serving_input_example.json").read_text()))
            assert list(example) == kind.outputs
        kind.check_unusual_inputs(project, post, predictions)


def test_an_export_needs_no_framework_and_gives_what_the_registered_model_does(kind, project, capsys):
    done = command(capsys, "export", project.name, folder := project.root / "new/exported")
    if kind.name in ("generation", "tables"):
        assert (done.returncode, "served as it is" in done.stderr, folder.parent.exists()) == (2, True, False)
        return
    assert done.returncode == 0, done.stderr
    assert "is not an empty folder" in command(capsys, "export", project.name, folder).stderr
    assert [each.name for each in folder.parent.iterdir()] == ["exported"]
    needs = {line.partition("==")[0] for line in (folder / "requirements.txt").read_text().split()}
    assert needs == {"mlflow-skinny", "numpy", "onnxruntime", "pandas", *kind.libraries} - FRAMEWORKS
    assert not [file for file in folder.rglob("*") if file.suffix in (".safetensors", ".pb", ".pt2", ".pyc")]
    assert str(Path.home()).encode() not in next(folder.rglob("*.onnx")).read_bytes()
    if kind.name == "jets":  # Its graph is loaded as that of images is, and a server takes long to start.
        return
    with serving(folder, project.root, FRAMEWORKS) as post:
        served = post(kind.request(project))
        scores = kind.scores(project, served)
        assert scores == pytest.approx({name: project.first["metrics"][name] for name in scores}, abs=1e-4)
        kind.check_unusual_inputs(project, post, list(map(kind.prediction, served)))


def test_a_warm_start_begins_where_the_champion_is(kind, project):
    untrained = {"tables": [], "text": ["model.frozen=false", "train.epochs=0"]}.get(
        kind.name, ["train.epochs=0"]
    )
    summary = project.run("train.warm_start=true", "data.val_share=0.15", *untrained)
    warnings = [text for text in summary["warnings"] if "train.warm_start" in text]
    assert bool(warnings) == (kind.name == "tables")
    metric = f"test_{kind.metric}"
    assert summary["metrics"][metric] == pytest.approx(project.first["metrics"][metric], rel=0.1)


def test_a_worse_second_version_is_compared_with_the_champion_and_not_promoted(kind, project):
    second = project.run(*kind.worse)
    model, gate = second["model"], second["model"]["gate"]
    assert (model["version"], model["promoted"]) == (2, False)
    assert kind.verdict in model["verdict"]
    assert project.aliases() == {"champion": 1, "challenger": 2}
    assert [gate["champion_score"], gate["challenger_score"]] == pytest.approx(
        [project.first["metrics"][gate["metric"]], second["metrics"][gate["metric"]]], rel=kind.tolerance
    )
    assert gate["interval"][1] < 0
