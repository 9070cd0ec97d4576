"""Keeps a run's workers warm for as long as they have the right devices."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainshed.cluster.crew import Crew, Spawn
from trainshed.engines.parallel import ParallelSettings
from trainshed.engines.strategies import TIMEOUT_SECONDS, StrategySettings
from trainshed.records import Devices, Layout
from trainshed.workers.worker import Worker


class Workers:
    def __init__(self, log: Path, tuning: Mapping[str, str] = {}, spawn: Spawn = Worker) -> None:
        self.log = log
        self._tuning = {name: value for name, value in tuning.items() if name not in os.environ}
        self._spawn = spawn
        self._crew: Crew | None = None
        self._shape: object = None
        self._layout: Layout | None = None

    @property
    def logs(self) -> list[Path]:
        return sorted(self.log.parent.glob(f"{self.log.stem}*"))

    def lane(self, name: str, spawn: Spawn) -> "Workers":
        """Further workers, whose logs count among these."""
        return Workers(self.log.with_stem(f"{self.log.stem}-{name}"), self._tuning, spawn)

    def respawning(self, spawn: Spawn) -> "Workers":
        self.close()
        self._spawn = spawn
        return self

    def any(self) -> Crew:
        """For work that needs no devices."""
        is_lone = self._crew and not self._crew.closed and len(self._crew.workers) == 1
        return self._crew if self._crew and is_lone else self.unset()

    def unset(self, strategy: StrategySettings | ParallelSettings | None = None) -> Crew:
        """Workers whose framework has not started, as many as `strategy` is known to need."""
        if isinstance(strategy, ParallelSettings):
            return self._unset(strategy.processes, (), strategy.timeout_seconds, meet=strategy.processes > 1)
        if strategy is None or strategy.name != "multi_worker":
            return self._unset(1, (), TIMEOUT_SECONDS, meet=False)
        return self._unset(strategy.count or 1, strategy.hosts, strategy.timeout_seconds, meet=True)

    def on(self, devices: Devices) -> Crew:
        layout = devices.layout
        if self._crew and not self._crew.closed and self._layout == layout:
            return self._crew
        crew = self._unset(layout.workers, layout.hosts, devices.timeout_seconds, bool(layout.collectives))
        crew.allow_silence(devices.timeout_seconds)
        self._layout = layout
        return crew

    def close(self) -> None:
        if self._crew:
            self._crew.close()

    def _unset(self, size: int, hosts: Sequence[str], timeout: float, meet: bool) -> Crew:
        shape = size, tuple(hosts), meet
        if self._crew is None or self._crew.closed or self._layout or self._shape != shape:
            self.close()
            self._crew = Crew(self.log, size, hosts, timeout, meet, self._spawn)
            self._crew.environment = self._tuning
            self._shape, self._layout = shape, None
        return self._crew
