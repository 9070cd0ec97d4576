"""What tasks pass to each other: small JSON records that point to files in the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

SERVED = "served"  # The subfolder of `train`'s output that goes into the registered model.
VAL_OUTPUTS = "val_outputs.npy"  # In `train`'s output, if `fit` had them at hand.
REPORT = "report"  # The subfolder of any task's output that becomes MLflow artifacts.

PYTORCH = "pytorch"  # The `strategy` of every PyTorch job. Its replicas and stages give its shape.
PLAIN = "plain"  # The `strategy` of a job that uses neither Keras nor PyTorch.

Framework = Literal["keras", "torch"]
Task = Literal["classification", "regression", "multilabel"]


class Record(BaseModel):
    """The base of every task's result. Its files are in `folder`."""

    model_config = ConfigDict(frozen=True)

    entry: str = ""  # Relative to the cache, so that a home can be moved. Set when the result is stored.

    @property
    def folder(self) -> Path:
        # Imported late, so that the PyTorch engine runs with only torch, transformers and pydantic installed.
        from trainshed.cache.home import cache_folder

        return cache_folder() / self.entry


class Source(Record):
    """The result of `download`: the raw files of the data."""

    digest: str
    files: int
    url_versions: dict[str, str | None]  # What the server said of each URL that has no checksum.


class Dataset(Record):
    """The result of `prepare` or `embed`: examples that are split and ready for training."""

    problem: str
    digest: str
    fit_digest: str  # Leaves the test split out: new test data is no reason to train again.
    sizes: dict[Split, int]
    classes: list[str]
    class_titles: list[str]
    example_shape: list[int]
    task: Task | None = None  # Set where the data decides it, and not the problem.
    # The `prepare` task fills these in from the manifest.
    manifest_digest: str = ""
    test_digest: str = ""
    copies: int = 0

    @property
    def test_identity(self) -> str:
        """A digest that changes with the test split. With no manifest, it is that of all the data."""
        return self.test_digest or self.digest


class Pretrained(BaseModel):
    """A checkpoint to start from, pinned to what it was when the run began."""

    model_config = ConfigDict(frozen=True)

    name: str
    digest: str  # The commit on the Hub, or a hash of a local folder's content.
    layers: int | None
    hub_id: str | None
    folder: Path  # The Hub's files are there once they have been fetched.
    files: list[str] = []  # The checkpoint's files in the folder. Empty if it is laid out as on the Hub.

    @property
    def path(self) -> Path:
        return self.folder / self.files[0] if len(self.files) == 1 else self.folder

    def __str__(self) -> str:
        return f"model.pretrained={self.name}"


@dataclass(frozen=True)
class Gpu:
    """A GPU that the framework can use."""

    name: str
    generation: int  # The first digit of its compute capability.
    slot: str  # As CUDA_VISIBLE_DEVICES would name it.
    backend: str = "cuda"  # Or "mps", for Apple's.


@dataclass(frozen=True)
class Machine:
    """What a framework found on one host."""

    gpus: tuple[Gpu, ...]
    identity: str
    speed: str  # A digest of what a timing depends on.
    gpu_warning: str = ""  # Why the framework cannot use a GPU that is installed, and how to fix that.


@dataclass(frozen=True)
class Layout:
    """The devices and processes of a worker group. They cannot change once the framework has started."""

    gpus: tuple[int, ...]
    simulated_devices: int  # The simulated devices of one process, or 0.
    simulated_memory_mb: int
    workers: int
    hosts: tuple[str, ...]
    collectives: str | None  # How workers communicate with each other.
    framework: Framework | None = "keras"


class Devices(Record):
    """The result of `context`: the devices to train on, and how the work is spread over them."""

    strategy: str
    kind: Literal["CPU", "GPU"]
    replicas: int
    simulated: bool
    simulated_memory_mb: int
    precision: str
    batch_per_replica: int | None
    gpus: tuple[int, ...]  # The indices of the GPUs that are used on each machine.
    all_reduce: str | None
    hosts: tuple[str, ...]
    timeout_seconds: float
    machines: tuple[Machine, ...]
    stages: tuple[int, ...] = ()  # The layers in each stage, if a replica is a pipeline.
    shard_optimizer: bool = False

    @property
    def count(self) -> int:
        return self.replicas * (len(self.stages) or 1)

    @property
    def framework(self) -> Framework | None:
        return None if self.strategy == PLAIN else "torch" if self.strategy == PYTORCH else "keras"

    @property
    def layout(self) -> Layout:
        if self.strategy == PLAIN:
            return Layout((), 0, 0, 1, (), None, None)
        if self.strategy == PYTORCH:
            return Layout(self.gpus, 0, 0, self.count, (), self.all_reduce, "torch")
        if self.strategy == "multi_worker":
            workers = len(self.hosts) or self.replicas
            simulated_devices = int(self.simulated and bool(self.gpus) and not self.hosts)
            return Layout(
                self.gpus, simulated_devices, self.simulated_memory_mb, workers, self.hosts, self.all_reduce
            )
        simulated_devices = self.replicas if self.simulated else 0
        return Layout(self.gpus, simulated_devices, self.simulated_memory_mb, 1, (), None)

    def for_one_worker(self) -> "Devices":
        """Return the first worker's devices, for work that needs no others and should not fail with them."""
        if self.strategy not in ("multi_worker", PYTORCH):
            return self
        strategy = PYTORCH if self.strategy == PYTORCH else "one_device"
        alone = {"strategy": strategy, "replicas": 1, "stages": (), "simulated": False, "all_reduce": None}
        return self.model_copy(
            update=alone | {"gpus": self.gpus[:1], "hosts": (), "machines": self.machines[:1]}
        )

    def describe(self) -> str:
        """Return a phrase such as `mirrored on 2 GPUs, float32`."""
        if self.strategy == PLAIN:
            return "on the CPU"
        how = self.strategy
        if self.strategy == PYTORCH:
            how = f"{self.replicas} {'replicas' if self.replicas > 1 else 'replica'}"
            if self.stages:
                how += f" of {len(self.stages)} stages"
        kind = f"simulated {self.kind}" if self.simulated else self.kind
        hosts = f" of {len(self.hosts)} hosts" if self.hosts else ""
        return f"{how} on {self.count} {kind}{'s' if self.count > 1 else ''}{hosts}, {self.precision}"


class Scores(Record):
    """A model's metrics on one split. `evaluate` returns those on the test split."""

    metrics: dict[str, float]
    beats_baseline: bool
    main_metric: str = ""  # The one that must beat the baseline's, and the gate's default.
    serving: dict[str, Any] = {}  # The settings behind these scores, which the registered model keeps.


@dataclass(frozen=True)
class WarmStart:
    """The registered version whose weights a model starts from."""

    name: str
    version: int
    created: str  # A name that was deleted and registered again repeats its numbers.


class Model(Record):
    """The result of `train`: a trained model and its learning curves."""

    problem: str
    digest: str
    framework: Framework | None
    weights: int  # The number of parameters, or 0 for a model that a user's code saved.
    curves: dict[str, list[float]]  # Each metric, by epoch.
    kept_epoch: int
    resumed_from_step: int
    warm_start: WarmStart | None = None
