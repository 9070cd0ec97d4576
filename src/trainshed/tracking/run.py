"""An MLflow run, with its provenance and outcome. Only a flow's process writes to it, always by its id."""

import functools
import getpass
import importlib.metadata
import io
import json
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, cast

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, LoggedModelOutput, Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from trainshed.cache.locks import abandoned_markers, run_marker
from trainshed.errors import InputError
from trainshed.events import Metrics
from trainshed.formatting import TABLE_SUFFIX, flatten
from trainshed.gate.records import ChangeCounts
from trainshed.tracking.client import all_pages, experiment_id, mlflow_store_name, open_client
from trainshed.tracking.location import model_path, run_path, run_url
from trainshed.tracking.registry import Registry
from trainshed.tracking.retries import MetricQueue, Retrier
from trainshed.tracking.versions import MAX_DATASET_DIGEST_LENGTH, MAX_TAG_LENGTH, stored_key

OUTCOME_TAG = "outcome"
RECORD_TAG = stored_key("trainshed.outcome")
NAME_TAG = "mlflow.runName"
MARKER_TAG = "trainshed.mark"

MAX_OUTCOME_ITEMS = 8
MAX_RUN_NAME_LENGTH = 250
MAX_PARAM_LENGTH = 6000
GIT_TIMEOUT_SECONDS = 5

_stdout_lock = threading.Lock()  # Redirecting stdout affects every thread.


class TrackedRun:
    """Creates an MLflow run, and logs to it."""

    def __init__(self, experiment: str, name: str, tags: Mapping[str, str], client: MlflowClient) -> None:
        self.client = client
        self.experiment_id = experiment_id(self.client, experiment)
        self.id: str = self.client.create_run(self.experiment_id, run_name=name, tags=dict(tags)).info.run_id
        self.url = run_url(self.experiment_id, self.id)
        self.path = run_path(self.experiment_id, self.id)
        self.children: dict[str, TrackedRun] = {}
        self._metrics = MetricQueue(self.client, self.id)
        self._experiment, self._tags = experiment, tags
        self._tables: list[dict[str, str]] = []
        self._description: dict[str, list[str]] = {}

    def start_child(self, name: str, title: str) -> "TrackedRun":
        self.children[name] = TrackedRun(
            self._experiment,
            title[:MAX_RUN_NAME_LENGTH],
            {**self._tags, "mlflow.parentRunId": self.id},
            self.client,
        )
        return self.children[name]

    def log_config(self, config: Mapping[str, Any]) -> None:
        # Deeper keys, as under data.class_titles, are users' text, which MLflow may refuse as a name.
        self.log_params(flatten(config, depth=2))
        self.client.log_dict(self.id, dict(config), "config.yaml")

    def log_params(self, settings: Mapping[str, Any]) -> None:
        texts = {
            key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()
        }
        params = [Param(key, text[:MAX_PARAM_LENGTH]) for key, text in texts.items()]
        self.client.log_batch(self.id, params=params, synchronous=True)

    def log_metrics(self, events: Iterable[Metrics]) -> None:
        """Queue the metrics and return at once. All have arrived by the run's end."""
        now = int(time.time() * 1000)
        metrics = [
            Metric(key, value, now, event.step) for event in events for key, value in event.values.items()
        ]
        self._metrics.add(metrics)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(
            self.id, tags=[RunTag(key, value) for key, value in tags.items()], synchronous=True
        )

    def describe(self, markdown: str, heading: str) -> None:
        """Add to the description at the top of the run's page."""
        self._description.setdefault(heading, []).append(markdown)
        lines = (f"{heading}: {', '.join(items)}" for heading, items in self._description.items())
        self.set_tags({"mlflow.note.content": "\n\n".join(lines)})

    def log_dataset(self, name: str, digest: str, source: str, profile: Mapping[Any, int]) -> None:
        dataset = Dataset(
            name,
            digest[:MAX_DATASET_DIGEST_LENGTH],
            source_type="external",
            source=json.dumps({"url": source}),
            profile=json.dumps(profile),
        )
        self.client.log_inputs(self.id, [DatasetInput(dataset)])

    def log_folder(self, folder: Path, name: str) -> None:
        self.client.log_artifacts(self.id, str(folder), name)
        if tables := sorted(folder.glob(f"*{TABLE_SUFFIX}")):
            self._tables += [{"path": f"{name}/{table.name}", "type": "table"} for table in tables]
            self.set_tags({"mlflow.loggedArtifacts": json.dumps(self._tables)})

    def finds_report_in(self, run_id: str, task: str) -> bool:
        """Return whether a run of this store still shows the task's report."""
        with suppress(MlflowException, InputError):
            is_active = self.client.get_run(run_id).info.lifecycle_stage == "active"
            return is_active and bool(self.client.list_artifacts(run_id, task))
        return False

    def log_file(self, file: Path) -> None:
        self.client.log_artifact(self.id, str(file))

    def log_text(self, text: str, name: str) -> None:
        self.client.log_text(self.id, text, name)

    def log_model(self, name: str, version: int, model_id: str | None) -> None:
        self.set_tags({"model": f"{name}/{version}"})
        self.describe(f"[`{name}` version {version}]({model_path(name, version)})", heading="Model")
        if model_id:
            self.client.log_outputs(self.id, [LoggedModelOutput(model_id, step=0)])

    def registry(self, name: str) -> Registry:
        return Registry(self.client, name)

    def fail_fast(self) -> None:
        """Stop waiting for an MLflow that does not answer, in this run and its children."""
        cast(Retrier, self.client).fail_fast()

    def end(self, status: str) -> None:
        for run in (*self.children.values(), self):  # A child gets its rank after its own end.
            run._metrics.send()
        terminate(self.client, self.id, status)


@contextmanager
def starting_run(recipe: str, subject: str, project: Path = Path()) -> Iterator[TrackedRun]:
    """Start a run that is named after `subject`. If the caller cannot end it, the home's next run does."""
    client = open_client()
    experiment_id(client, recipe)  # A deleted one comes back first, since its runs come with it.
    end_killed_runs(client)
    with run_marker(mlflow_store_name(client)) as marker:
        tags, running = (
            provenance_tags(recipe, project) | {MARKER_TAG: marker},
            _name_tags(subject, "running"),
        )
        run = TrackedRun(recipe, running[NAME_TAG], tags, client)
        run.set_tags(running)  # Afterwards, since child runs inherit the others.
        yield run


def end_killed_runs(client: MlflowClient) -> None:
    """End the runs whose process was killed. MLflow itself would show them as running for ever."""
    for marker in abandoned_markers(mlflow_store_name(client)):
        experiments = [each.experiment_id for each in all_pages(client.search_experiments)]
        running = f"attributes.status = 'RUNNING' and tags.`{MARKER_TAG}` = '{marker}'"
        for run in list(all_pages(functools.partial(client.search_runs, experiments), running)):
            with suppress(InputError):  # Another user's login may not touch it, and need not fail for that.
                client.set_tag(run.info.run_id, "error", "Its process ended before the run did.")
                if (name := run.info.run_name).endswith(": running"):  # Not a child run's, or 0.1.0's.
                    for key, value in _name_tags(name.removesuffix(": running"), "killed").items():
                        client.set_tag(run.info.run_id, key, value)
                terminate(client, run.info.run_id, "KILLED")


def terminate(client: MlflowClient, run_id: str, status: str) -> None:
    # MLflow prints links, where `--json` must stand alone.
    with _stdout_lock, redirect_stdout(io.StringIO()):
        client.set_terminated(run_id, status)


def provenance_tags(recipe: str, project: Path) -> dict[str, str]:
    """Return the tags that say who ran which code. MLflow's git tags describe the repository of `project`."""
    checkout = Path(__file__).parents[3]
    commit, branch = _git_head(project)
    tags = {
        "mlflow.source.name": recipe,
        "mlflow.source.type": "JOB",
        "mlflow.source.git.commit": commit,
        "mlflow.source.git.branch": branch,
        "mlflow.user": _git(project, "config", "user.name") or _login_name(),
        "trainshed.format": "1",  # Covers the run's tags, metric names and artifacts.
        "trainshed.version": importlib.metadata.version("trainshed"),
        "trainshed.commit": _git_head(checkout)[0] if (checkout / ".git").exists() else "",
    }
    return {key: value for key, value in tags.items() if value}


class DataChanges(ChangeCounts):
    by_class: dict[str, ChangeCounts] = {}  # The classes that changed most.


class Outcome(BaseModel):
    """What a run came to. It is stored in a tag, for `trainshed status`."""

    format: int = 1
    outcome: str  # docs/how-to/status.md lists them.
    version: int | None = None
    reasons: dict[str, str] = {}  # Why each task ran that was not cached.
    data: DataChanges | None = None  # Against the champion's.
    held: list[str] = []
    degraded: bool = False  # Whether the champion was, as the run ended.

    def describe(self) -> str:
        text = self.outcome
        if self.outcome in ("promoted", "held", "challenger", "not promoted"):
            text += f" v{self.version}"
        elif self.outcome == "still held":
            text = f"v{self.version} still held"
        return f"{text}, champion degraded" if self.degraded else text

    def as_tags(self, subject: str) -> dict[str, str]:
        """Return the tags that store it. `subject` is the model's name, or else the recipe's."""
        length = MAX_TAG_LENGTH
        while len(record := self._shortened(length).model_dump_json()) > MAX_TAG_LENGTH:
            length //= 2
        return {**_name_tags(subject, self.outcome, self.describe()), RECORD_TAG: record}

    def _shortened(self, length: int) -> "Outcome":
        def cut(text: str) -> str:
            return text if len(text) <= length else f"{text[:length]}..."

        short = self.model_copy(deep=True)
        short.reasons = {task: cut(reason) for task, reason in self.reasons.items()}
        short.held = [cut(reason) for reason in self.held[:MAX_OUTCOME_ITEMS]]
        if short.data:
            classes = sorted(short.data.by_class.items(), key=lambda each: -sum(dict(each[1]).values()))
            short.data.by_class = {cut(name): changed for name, changed in classes[:MAX_OUTCOME_ITEMS]}
        return short


def outcome_of_verdict(verdict: str, is_held: bool) -> str:
    if verdict.startswith("champion"):
        return "promoted"
    if is_held:
        return "held"
    return "challenger" if verdict.startswith("challenger") else "not promoted"


def _git_head(folder: Path) -> tuple[str, str]:
    """Return the commit, with -dirty if a tracked file has changed, and the branch. Either may be empty."""
    status = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no")
    # Git puts "(initial)" and "(detached)" in brackets.
    head = dict(re.findall(r"^# branch\.(oid|head) ([^(].*)", status, re.MULTILINE))
    if "oid" in head and re.search(r"^[^#]", status, re.MULTILINE):
        head["oid"] += "-dirty"
    return head.get("oid", ""), head.get("head", "")


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]  # Else a commit by the user could meet our lock.
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=GIT_TIMEOUT_SECONDS)
        return done.stdout.decode(errors="replace").strip()
    return ""


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have a number only.
        return "unknown"


def _name_tags(subject: str, outcome: str, text: str = "") -> dict[str, str]:
    """Return what MLflow's list of runs shows."""
    return {OUTCOME_TAG: outcome, NAME_TAG: f"{subject}: {text or outcome}"}
