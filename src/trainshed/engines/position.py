"""How far a training job has come: all of its state that is not a framework's variable."""

from dataclasses import dataclass, field

TIMED = ("_seconds", "_per_second", "_idle_share")  # These differ between equal runs.


@dataclass
class Position:
    step: int = 0
    sums: dict[str, float] = field(default_factory=dict)  # Of each measure, over the epoch so far.
    seconds: float = 0  # Spent on the epoch so far.
    history: list[dict[str, float]] = field(default_factory=list)  # The metrics of each finished epoch.
    step_losses: list[list[float]] = field(default_factory=list)  # Step and loss, where epochs are long.

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best_epoch(self) -> int:
        """The first epoch, counted from 1, with the lowest validation loss; else the latest."""
        losses = [metrics["val_loss"] for metrics in self.history if "val_loss" in metrics]
        return losses.index(min(losses)) + 1 if losses else self.epoch

    @property
    def curves(self) -> dict[str, list[float]]:
        names = [name for name in (self.history[0] if self.history else ()) if not name.endswith(TIMED)]
        return {name: [metrics[name] for metrics in self.history] for name in names}

    def out_of_patience(self, patience: int | None) -> bool:
        return patience is not None and self.epoch - self.best_epoch >= patience
