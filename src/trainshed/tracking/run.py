"""One MLflow run. Only a flow's process writes to it, and always by its id."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, LoggedModelOutput, Metric, Param, RunTag

from trainshed.artifacts import TABLE_SUFFIX
from trainshed.events import Metrics
from trainshed.settings import flatten
from trainshed.store.marks import marked
from trainshed.tracking.client import experiment_id, open_client, place_of
from trainshed.tracking.location import model_path, run_path, run_url
from trainshed.tracking.orphans import MARK_TAG, end_killed_runs, terminate
from trainshed.tracking.outbox import Outbox
from trainshed.tracking.outcomes import NAME_TAG, name_tags
from trainshed.tracking.patience import Patient
from trainshed.tracking.provenance import provenance_tags
from trainshed.tracking.registry import Registry
from trainshed.tracking.versions import LONGEST_DATASET_DIGEST

LONGEST_NAME = 250
LONGEST_PARAM = 6000


class TrackedRun:
    def __init__(self, experiment: str, name: str, tags: Mapping[str, str], client: MlflowClient) -> None:
        self.client = client
        self.experiment_id = experiment_id(self.client, experiment)
        self.id: str = self.client.create_run(self.experiment_id, run_name=name, tags=dict(tags)).info.run_id
        self.url = run_url(self.experiment_id, self.id)
        self.path = run_path(self.experiment_id, self.id)
        self.children: dict[str, TrackedRun] = {}
        self._outbox = Outbox(self.client, self.id)
        self._experiment, self._tags = experiment, tags
        self._tables: list[dict[str, str]] = []
        self._description: dict[str, list[str]] = {}

    def start_child(self, name: str, title: str) -> "TrackedRun":
        self.children[name] = TrackedRun(
            self._experiment, title[:LONGEST_NAME], {**self._tags, "mlflow.parentRunId": self.id}, self.client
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
        params = [Param(key, text[:LONGEST_PARAM]) for key, text in texts.items()]
        self.client.log_batch(self.id, params=params, synchronous=True)

    def log_metrics(self, events: Iterable[Metrics]) -> None:
        """Returns at once. All have arrived by the run's end."""
        now = int(time.time() * 1000)
        metrics = [
            Metric(key, value, now, event.step) for event in events for key, value in event.values.items()
        ]
        self._outbox.add(metrics)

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
            digest[:LONGEST_DATASET_DIGEST],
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

    def hurry(self) -> None:
        """From here on, the run and its children do not wait for an MLflow that is away."""
        cast(Patient, self.client).hurry()

    def end(self, status: str) -> None:
        for run in (*self.children.values(), self):  # A child gets its rank after its own end.
            run._outbox.send()
        terminate(self.client, self.id, status)


@contextmanager
def starting_run(recipe: str, subject: str, project: Path = Path()) -> Iterator[TrackedRun]:
    """Start a run that is named after `subject`. If the caller cannot end it, the home's next run does."""
    client = open_client()
    experiment_id(client, recipe)  # A deleted one comes back first, since its runs come with it.
    end_killed_runs(client)
    with marked(place_of(client)) as mark:
        tags, running = provenance_tags(recipe, project) | {MARK_TAG: mark}, name_tags(subject, "running")
        run = TrackedRun(recipe, running[NAME_TAG], tags, client)
        run.set_tags(running)  # Afterwards, since child runs inherit the others.
        yield run
