"""What tasks hand to each other: small JSON records that point into the store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

SERVED = "served"  # The subfolder of `train`'s output that goes into the registered model.
REPORT = "report"  # The subfolder of any task's output that becomes MLflow artifacts.

PYTORCH = "pytorch"  # The `strategy` of a PyTorch job, whose shape is in its replicas and stages.


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    entry: str = ""  # Relative to the cache, so that a home can be moved. Set when the result is stored.

    @property
    def folder(self) -> Path:
        # Imported late, so that the PyTorch engine runs with nothing installed but torch and transformers.
        from trainshed.cache.home import cache_folder

        return cache_folder() / self.entry


class Source(Record):
    digest: str
    files: int
    url_versions: dict[str, str | None]  # What the server said of each URL that has no checksum.


class Pretrained(BaseModel):
    """A checkpoint to start from, as it was when the run began."""

    model_config = ConfigDict(frozen=True)

    name: str
    digest: str  # The commit on the Hub, or the content of a folder.
    layers: int | None
    hub_id: str | None
    folder: Path  # The Hub's files are there once they have been fetched.
    files: list[str] = []  # Those in the folder that make it up, unless it is laid out as on the Hub.

    @property
    def path(self) -> Path:
        return self.folder / self.files[0] if len(self.files) == 1 else self.folder

    def __str__(self) -> str:
        return f"model.pretrained={self.name}"


@dataclass(frozen=True)
class EvaluatorVersion:
    """A registered model that `evaluate` uses, as its name or alias stood when the run began."""

    name: str
    version: int
    created: str  # Tells it from that number in another registry, or under a name that was deleted.

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


class Dataset(Record):
    problem: str
    digest: str
    fit_digest: str  # Leaves the test split out: new test data is no reason to train again.
    sizes: dict[Split, int]
    classes: list[str]
    class_titles: list[str]
    example_shape: list[int]
    # The `prepare` task fills these in from the manifest. A problem that writes none leaves them empty.
    manifest_digest: str = ""
    test_digest: str = ""
    copies: int = 0

    @property
    def test_identity(self) -> str:
        return self.test_digest or self.digest


@dataclass(frozen=True)
class Gpu:
    name: str
    generation: int  # The first digit of its compute capability.
    slot: str  # As CUDA_VISIBLE_DEVICES would name it.
    backend: str = "cuda"  # Or "mps", for Apple's.


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...]
    identity: str
    speed: str  # A digest of what a timing depends on.
    gpu_warning: str = ""  # Why the framework cannot use a GPU that is there, and the way out.


@dataclass(frozen=True)
class Layout:
    """What a worker cannot change once its framework has started."""

    gpus: tuple[int, ...]
    parts: int  # The simulated devices of one process, or 0.
    part_memory_mb: int
    workers: int
    hosts: tuple[str, ...]
    collectives: str | None  # Between workers.


class Devices(Record):
    strategy: str
    kind: Literal["CPU", "GPU"]
    replicas: int
    simulated: bool
    simulated_memory_mb: int
    precision: str
    batch_per_replica: int | None
    gpus: tuple[int, ...]  # Those of each machine that are used.
    all_reduce: str | None
    hosts: tuple[str, ...]
    timeout_seconds: float
    machines: tuple[Machine, ...]
    stages: tuple[int, ...] = ()  # The layers of each, where a replica is a pipeline.
    shard_optimizer: bool = False

    @property
    def count(self) -> int:
        return self.replicas * (len(self.stages) or 1)

    @property
    def layout(self) -> Layout:
        if self.strategy == PYTORCH:
            return Layout(self.gpus, 0, 0, self.count, (), self.all_reduce)
        if self.strategy == "multi_worker":
            workers = len(self.hosts) or self.replicas
            parts = int(self.simulated and bool(self.gpus) and not self.hosts)
            return Layout(self.gpus, parts, self.simulated_memory_mb, workers, self.hosts, self.all_reduce)
        return Layout(
            self.gpus, self.replicas if self.simulated else 0, self.simulated_memory_mb, 1, (), None
        )

    def for_one_worker(self) -> "Devices":
        """For work that needs no others, and so should not fail with them."""
        if self.strategy not in ("multi_worker", PYTORCH):
            return self
        strategy = PYTORCH if self.strategy == PYTORCH else "one_device"
        alone = {"strategy": strategy, "replicas": 1, "stages": (), "simulated": False, "all_reduce": None}
        return self.model_copy(
            update=alone | {"gpus": self.gpus[:1], "hosts": (), "machines": self.machines[:1]}
        )

    def describe(self) -> str:
        count = f"{self.count} {'simulated ' if self.simulated else ''}{self.kind}"
        hosts = f" of {len(self.hosts)} hosts" if self.hosts else ""
        shape = f"{self.replicas} replica{'s' * (self.replicas > 1)}"
        shape += f" of {len(self.stages)} stages" if self.stages else ""
        how = shape if self.strategy == PYTORCH else self.strategy
        return f"{how} on {count}{'s' * (self.count > 1)}{hosts}, {self.precision}"


class Scores(Record):
    metrics: dict[str, float]
    beats_baseline: bool
    serving: dict[str, Any] = {}  # Settings that these scores were reached with, and that the model keeps.


class Model(Record):
    problem: str
    digest: str
    weights: int
    curves: dict[str, list[float]]
    kept_epoch: int
    resumed_from_step: int
    validation: Scores | None  # Of the kept weights. None where there is no validation split.


class Timing(Record):
    strategy: str
    devices: int
    kind: str
    simulated: bool
    hardware: str
    batch_size: int
    steps: int
    train_examples: int
    held_out_examples: int
    rates: list[float]  # Examples a second, in each repeat.
    tracing_seconds: float
    warmup_seconds: float
    input_wait_share: float
    update_share: float
    peak_memory_mb: float
    scores: dict[str, float]
    baseline: dict[str, float]


class Publication(Record):
    repo: str
    branch: str
    commit: str
    url: str
