"""A trial, and what became of it."""

from typing import Any, Literal

from pydantic import BaseModel

Status = Literal["running", "completed", "pruned", "failed", "planned"]


class Trial(BaseModel):
    """One of the summary's `trials`."""

    number: int  # From 1, in the order in which they were proposed.
    point: dict[str, Any]
    overrides: list[str]
    status: Status = "running"
    reason: str = ""  # Why it failed or was pruned.
    metrics: dict[str, float] = {}  # On the validation split.
    beats_baseline: bool | None = None
    curves: dict[str, list[float]] = {}  # By epoch.
    model_digest: str | None = None
    rank: int | None = None
    cached: bool = False
    seconds: float = 0
    mlflow_run_id: str | None = None

    @property
    def name(self) -> str:
        return f"trial {self.number}"

    @property
    def epochs(self) -> int:
        return len(self.curves.get("val_loss", ()))

    def add_epoch(self, metrics: dict[str, float]) -> None:
        names = [name for name in metrics if name != "epoch_seconds"]
        self.curves = {name: [*self.curves.get(name, ()), metrics[name]] for name in names}

    def outcome(self) -> dict[str, Any]:
        """All that does not differ between a run and its repeat from the cache."""
        return self.model_dump(exclude={"cached", "seconds", "mlflow_run_id"})
