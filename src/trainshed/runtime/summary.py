"""What a run returns, and what `--json` prints. Fields may be added and are never taken away."""

from pydantic import BaseModel, field_serializer

from trainshed.benchmark.figures import Figures, Scaling
from trainshed.credentials import redact_setting
from trainshed.gate.records import ALREADY_REGISTERED, ChangeCounts, Comparison, Registration, Validation
from trainshed.records import Dataset, Devices, Model, Record, Scores, Split
from trainshed.search.trials import Leaderboard, Trial
from trainshed.tracking.hub import Publication


class TaskSummary(BaseModel):
    name: str
    part: str = ""  # The name of its child run, if any: a benchmark's point, or a trial.
    cached: bool
    reason: str  # Why it ran or would run. Empty when there is nothing to say.
    seconds: float = 0
    resumed_from_step: int = 0
    mlflow_run_id: str | None = None


class ModelSummary(BaseModel):
    name: str
    version: int
    promoted: bool  # Whether this run moved the champion alias.
    verdict: str
    gate: Comparison | None = None  # Set if this run compared the version with a champion.
    champion: int | None = None  # The version that has the alias as the run ends.
    held: list[str] = []  # Why it waits for `trainshed promote`.
    refit_of: int | None = None  # The version that `gate` and the run's metrics are of, if this is its refit.

    def describe(self) -> str:
        return f"{self.name} version {self.version} ({self.verdict})"


class DataSummary(ChangeCounts):
    """The size of each split, and what has changed against the champion's data."""

    sizes: dict[Split, int]
    copies: int = 0  # Validation and test examples that count in no score.
    by_class: dict[str, ChangeCounts] = {}
    drift: dict[str, float] = {}


class BestTrial(BaseModel):
    number: int
    metric: str
    overrides: list[str]
    command: str


class Summary(BaseModel):
    recipe: str
    dry_run: bool = False
    mlflow_run_id: str | None = None
    mlflow_url: str | None = None
    source: str | None = None  # How it was read. A dry run has it where that is cheap.
    devices: str | None = None
    tasks: list[TaskSummary] = []
    data: DataSummary | None = None
    metrics: dict[str, float] = {}
    model: ModelSummary | None = None
    hub_url: str | None = None
    points: list[Figures] = []
    verdict: str | None = None
    trials: list[Trial] = []
    best: BestTrial | None = None
    warnings: list[str] = []

    @field_serializer("trials")
    def _without_credentials(self, trials: list[Trial]) -> list[Trial]:
        return [trial.model_copy(update={"point": redact_setting("", trial.point)}) for trial in trials]

    def add_source_notes(self, source_notes: list[str]) -> None:
        self.source = self.source or ". ".join(dict.fromkeys(source_notes)) or None

    def add(self, task: TaskSummary, record: Record, warnings: list[str]) -> None:
        """Add a finished task, and copy what the summary shows of its result."""
        self.tasks.append(task)
        self.warnings += [text for text in warnings if text not in self.warnings]  # Trials repeat them.
        match record:
            case Dataset() if task.name == "prepare":
                self.data = DataSummary(sizes=record.sizes, copies=record.copies)
            case Validation() if self.data:
                self.data = DataSummary(**self.data.model_dump() | record.model_dump(exclude={"entry"}))
            case Devices():
                self.devices = record.describe()
            case Model() if not task.cached:
                task.resumed_from_step = record.resumed_from_step
            case Scores() if task.name == "evaluate":
                self.metrics |= record.metrics
            case Scaling():
                measured = {
                    each.part: each.model_dump(include={"cached", "mlflow_run_id"}) for each in self.tasks
                }
                self.points = [point.model_copy(update=measured[point.name]) for point in record.points]
                self.verdict = record.verdict
            case Leaderboard():
                for trial in self.trials:
                    trial.rank = record.ranks.get(trial.number)
                best = next(trial for trial in self.trials if trial.rank == 1)
                self.best = BestTrial(
                    number=best.number, metric=record.metric, overrides=best.overrides, command=record.command
                )
            case Publication():
                self.hub_url = record.url
            case Registration():
                is_new = record.is_new and not task.cached
                tested = self.model if record.refit_of else None
                self.model = ModelSummary(
                    name=record.name,
                    version=record.version,
                    promoted=record.promoted and is_new,
                    verdict=record.verdict if is_new else ALREADY_REGISTERED,
                    gate=tested.gate if tested else record.comparison if is_new else None,
                    refit_of=record.refit_of,
                )
