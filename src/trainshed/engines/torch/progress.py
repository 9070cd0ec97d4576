"""Reports the PyTorch loop's speed: how long training will take, and how long a pipeline idles."""

import math
import time

from trainshed.engines.torch.step import Learner
from trainshed.events import Note, emit
from trainshed.formatting import format_duration

ESTIMATE_AFTER_SECONDS = 10


class TimeEstimate:
    """Announces the remaining time, once.

    It counts tokens, since batches differ in length, and leaves out the first step, which warms up.
    """

    def __init__(self, tokens: int, steps: int) -> None:
        self.tokens_left, self.steps_left = tokens, steps
        self._since: tuple[float, int] | None = None
        self._is_announced = False

    def after_step(self, tokens: int) -> None:
        self.tokens_left -= tokens
        self.steps_left -= 1
        self._since = self._since or (time.monotonic(), self.tokens_left)
        seconds, done = time.monotonic() - self._since[0], self._since[1] - self.tokens_left
        if not self._is_announced and seconds >= ESTIMATE_AFTER_SECONDS and self.steps_left:
            self._is_announced = True
            expected = format_duration(seconds * self.tokens_left / done)
            emit(Note(f"expect about {expected} for the remaining {self.steps_left:,} updates"))


def describe_micro_batches(learner: Learner) -> str:
    """Return a line that says how each batch is split."""
    rank = learner.rank
    count = math.ceil(learner.settings.batch_size / rank.replicas / learner.micro_batch_rows)
    text = (
        f"{learner.total_steps:,} updates of {learner.settings.batch_size:,} {learner.row_name}: "
        f"{count:,} micro-batch(es) of up to {learner.micro_batch_rows:,} "
        f"on each of {rank.replicas} replica(s)"
    )
    if rank.stages > 1:
        idle = (rank.stages - 1) / (count + rank.stages - 1)
        text += f"; filling and draining the pipeline idles it for {idle:.0%} of the time"
    return text


def measure_idle_time(learner: Learner, seconds: float) -> dict[str, float]:
    """Return the metric for the fraction of `seconds` in which the stages idled. Every process calls this."""
    rank = learner.rank
    if rank.stages == 1 or not seconds:
        return {}
    idle = (1 - learner.runner.busy_seconds / seconds) / rank.replicas
    fractions = rank.sum_over_job(*(idle if stage == rank.stage else 0 for stage in range(rank.stages)))
    emit(Note(f"the stages were idle for {', '.join(f'{each:.0%}' for each in fractions)} of the time"))
    return {"pipeline_idle_share": sum(fractions) / len(fractions)}
