"""Keeps a run's workers warm for as long as they have the right devices."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.cluster.crew import Crew
from trainshed.engines.strategies import StrategySettings
from trainshed.records import Devices, Layout


class Workers:
    def __init__(self, log: Path) -> None:
        self.log = log
        self._crew: Crew | None = None
        self._shape: object = None
        self._layout: Layout | None = None

    @property
    def logs(self) -> list[Path]:
        return sorted(self.log.parent.glob(f"{self.log.stem}*"))

    def unset(self, strategy: StrategySettings | None = None) -> Crew:
        """Workers whose framework has not started, as many as `strategy` is known to need."""
        if strategy is None or strategy.name != "multi_worker":
            return self._unset(1, (), 0, meet=False)
        return self._unset(strategy.count or 1, strategy.hosts, strategy.timeout_seconds, meet=True)

    def on(self, devices: Devices) -> Crew:
        layout = devices.layout
        if self._crew and not self._crew.closed and self._layout == layout:
            return self._crew
        crew = self._unset(layout.workers, layout.hosts, devices.timeout_seconds, bool(layout.collectives))
        self._layout = layout
        return crew

    def close(self) -> None:
        if self._crew:
            self._crew.close()

    def _unset(self, size: int, hosts: Sequence[str], timeout: float, meet: bool) -> Crew:
        shape = size, tuple(hosts), meet
        if self._crew is None or self._crew.closed or self._layout or self._shape != shape:
            self.close()
            self._crew, self._shape, self._layout = Crew(self.log, size, hosts, timeout, meet), shape, None
        return self._crew
