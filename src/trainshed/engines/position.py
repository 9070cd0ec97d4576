"""How far a training job has come: all of its state that is not a framework's variable."""

from dataclasses import dataclass, field


@dataclass
class Position:
    step: int = 0
    sums: dict[str, float] = field(default_factory=dict)  # Of each measure, over the epoch so far.
    seconds: float = 0  # Spent on the epoch so far.
    history: list[dict[str, float]] = field(default_factory=list)  # The metrics of each finished epoch.

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best_epoch(self) -> int:
        """The first epoch, counted from 1, with the lowest validation loss; else the latest."""
        losses = [metrics["val_loss"] for metrics in self.history if "val_loss" in metrics]
        return losses.index(min(losses)) + 1 if losses else self.epoch

    def out_of_patience(self, patience: int | None) -> bool:
        return patience is not None and self.epoch - self.best_epoch >= patience
