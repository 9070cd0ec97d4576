"""The `benchmark` flow's part of the config."""

from collections.abc import Sequence
from typing import Any

from trainshed.benchmarking.points import global_batch, list_points
from trainshed.benchmarking.settings import BenchmarkSettings
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.engines.settings import ModelSettings
from trainshed.engines.strategies import StrategySettings

UNREAD = ("train.epochs", "train.patience", "train.checkpoint_seconds", "register.name")
# Which of `benchmark.small` gives way to a size that the user has typed.
GIVES_WAY = {"train.batch_size": "batch_size", "benchmark.steps": "steps", "benchmark.held_out": "held_out"}


def benchmark_settings(
    given: Any, strategy: StrategySettings, batch_size: int, overrides: Sequence[str]
) -> BenchmarkSettings:
    settings = validate(BenchmarkSettings, given, "benchmark")
    typed = typed_keys(overrides)
    giving_way = [
        name for key, name in GIVES_WAY.items() if key in typed and f"benchmark.small.{name}" not in typed
    ]
    changes: dict[str, Any] = {"small": settings.small.model_copy(update=dict.fromkeys(giving_way))}
    if typed & {"strategy", "strategy.name"} and "benchmark.strategies" not in typed:
        changes["strategies"] = [strategy.name]
    settings = settings.model_copy(update=changes)
    for point in list_points(strategy, settings):
        global_batch(
            min(batch_size, settings.small.batch_size or batch_size), point.strategy.count or 1, point.batch
        )
    return settings


def doubts_about(model: ModelSettings, overrides: Sequence[str]) -> list[str]:
    frozen = (
        "With a frozen backbone only the last layer is trained, and timed. Set model.frozen=false for all."
    )
    return [frozen] * model.is_frozen + [
        f"A benchmark does not read {key}. Its length is benchmark.steps, and it keeps no model."
        for key in UNREAD
        if key in typed_keys(overrides)
    ]
