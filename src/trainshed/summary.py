"""What a run returns, and what `--json` prints. Fields may be added and are never taken away."""

from pydantic import BaseModel

from trainshed.records import ALREADY_REGISTERED, Devices, Model, Record, Registration, Scores


class TaskSummary(BaseModel):
    name: str
    cached: bool
    reason: str  # Why it ran or would run. Empty when there is nothing to say.
    seconds: float = 0
    resumed_from_step: int = 0


class ModelSummary(BaseModel):
    name: str
    version: int
    promoted: bool  # Whether this run moved the champion alias.
    verdict: str


class Summary(BaseModel):
    recipe: str
    dry_run: bool = False
    mlflow_run_id: str | None = None
    mlflow_url: str | None = None
    devices: str | None = None
    tasks: list[TaskSummary] = []
    metrics: dict[str, float] = {}
    model: ModelSummary | None = None
    warnings: list[str] = []

    def add(self, name: str, record: Record, reason: str | None, seconds: float, warnings: list[str]) -> None:
        """Take in a finished task. `reason` is None for one that was cached."""
        task = TaskSummary(name=name, cached=reason is None, reason=reason or "", seconds=round(seconds, 2))
        self.tasks.append(task)
        self.warnings += warnings
        match record:
            case Devices():
                self.devices = record.describe()
            case Model() if not task.cached:
                task.resumed_from_step = record.resumed_from_step
            case Scores():
                self.metrics |= record.metrics
            case Registration():
                self.model = ModelSummary(
                    name=record.name,
                    version=record.version,
                    promoted=record.promoted and not task.cached,
                    verdict=ALREADY_REGISTERED if task.cached else record.verdict,
                )
