"""What tasks hand to each other: small JSON records that point into the store."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from trainshed.store.home import cache_folder

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

SERVED = "served"  # The subfolder of `train`'s output that goes into the registered model.
REPORT = "report"  # The subfolder of any task's output that becomes MLflow artifacts.
TABLE_SUFFIX = (
    ".table.json"  # MLflow shows such an artifact, {"columns": [...], "data": [[...]]}, as a table.
)

ALREADY_REGISTERED = "already registered, so no alias was moved"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    entry: str = ""  # Relative to the cache, so that a home can be moved. Set when the result is stored.

    @property
    def folder(self) -> Path:
        return cache_folder() / self.entry


class Source(Record):
    digest: str
    files: int
    url_versions: dict[str, str | None]  # What the server said of each URL that has no checksum.


class Dataset(Record):
    problem: str
    digest: str
    fit_digest: str  # Leaves the test split out: new test data is no reason to train again.
    sizes: dict[Split, int]
    classes: list[str]
    class_titles: list[str]
    example_shape: list[int]


class Devices(Record):
    strategy: str
    kind: Literal["CPU", "GPU"]
    replicas: int
    simulated: bool
    simulated_memory_mb: int
    precision: str
    batch_per_replica: int

    def describe(self) -> str:
        count = f"{self.replicas} {'simulated ' if self.simulated else ''}{self.kind}"
        return f"{self.strategy} on {count}{'s' if self.replicas > 1 else ''}, {self.precision}"


class Model(Record):
    problem: str
    digest: str
    weights: int
    curves: dict[str, list[float]]
    kept_epoch: int
    resumed_from_step: int


class Scores(Record):
    metrics: dict[str, float]
    beats_baseline: bool


class Registration(Record):
    name: str
    version: int
    model_id: str | None
    promoted: bool
    verdict: str
