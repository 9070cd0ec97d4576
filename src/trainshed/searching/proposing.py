"""Says which point each trial takes, and which earlier trials it may learn from.

That never depends on which trial happened to finish first, so the same command proposes the same trials
again, and a search that was killed finds its finished ones in the cache.
"""

from collections.abc import Callable, Mapping, Sequence

from trainshed.searching.settings import SearchSettings
from trainshed.searching.space import Point, Space, grid, size_of
from trainshed.searching.trials import Trial

Judge = Callable[[Trial], str | None]  # Says why a running trial is hopeless, if it is.


class Proposer:
    def __init__(self, space: Space, settings: SearchSettings, lanes: int) -> None:
        self.space, self.settings = space, settings
        self.total = count_trials(space, settings)
        self.points: list[Point] = []
        self._grid = grid(space)
        # Far enough back that a lane seldom waits for a slow trial on another.
        self._lag = 2 * lanes - 1 if settings.sampler == "tpe" or settings.prune else self.total

    def propose(self, finished: Mapping[int, Trial]) -> tuple[int, Point, Judge | None] | None:
        """None when all are proposed, or when the next one waits for a trial that is running."""
        number = len(self.points) + 1
        known = range(1, number - self._lag + 1)
        if number > self.total or not all(earlier in finished for earlier in known):
            return None
        history = [finished[earlier] for earlier in known]
        point = self._next_point(history)
        self.points.append(point)
        return number, point, self._judge(history)

    def _next_point(self, history: Sequence[Trial]) -> Point:
        if self.settings.sampler == "grid":
            return next(self._grid)
        from trainshed.searching.sampling import sample  # A grid does not wait for Optuna's import.

        return sample(self.space, self.settings, history, self.points)

    def _judge(self, history: Sequence[Trial]) -> Judge | None:
        if not self.settings.prune:
            return None
        from trainshed.searching.sampling import median_judge

        return median_judge(self.settings, history)


def count_trials(space: Space, settings: SearchSettings) -> int:
    return int(size_of(space) if settings.sampler == "grid" else min(settings.trials, size_of(space)))
