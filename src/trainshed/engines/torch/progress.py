"""What the loop says of its speed: how long it will take, and how much a pipeline waits."""

import math
import time

from trainshed.engines.torch.step import Learner
from trainshed.events import Note, emit
from trainshed.formatting import duration

SECONDS_TO_JUDGE = 10


class Forecast:
    """Goes by tokens, since batches differ in length. The first step warms up, and is not counted."""

    def __init__(self, tokens: int, steps: int) -> None:
        self.tokens_left, self.steps_left = tokens, steps
        self._since: tuple[float, int] | None = None
        self._is_made = False

    def after_step(self, tokens: int) -> None:
        self.tokens_left -= tokens
        self.steps_left -= 1
        self._since = self._since or (time.monotonic(), self.tokens_left)
        seconds, done = time.monotonic() - self._since[0], self._since[1] - self.tokens_left
        if not self._is_made and seconds >= SECONDS_TO_JUDGE and self.steps_left:
            self._is_made = True
            expected = duration(seconds * self.tokens_left / done)
            emit(Note(f"expect about {expected} for the remaining {self.steps_left:,} updates"))


def describe_micro_batches(learner: Learner) -> str:
    rank = learner.rank
    passes = math.ceil(learner.settings.batch_size / rank.replicas / learner.micro_batch_rows)
    text = (
        f"{learner.total_steps:,} updates of {learner.settings.batch_size:,} windows: {passes:,} pass(es) "
        f"of up to {learner.micro_batch_rows:,} on each of {rank.replicas} replica(s)"
    )
    if rank.stages > 1:
        idle = (rank.stages - 1) / (passes + rank.stages - 1)
        text += f"; filling and draining the pipeline idles it for {idle:.0%} of the time"
    return text


def measure_idling(learner: Learner, seconds: float) -> dict[str, float]:
    """The share of the updates' time in which a stage computed no pass. Every process calls this."""
    rank = learner.rank
    if rank.stages == 1 or not seconds:
        return {}
    own = (1 - learner.passes.busy_seconds / seconds) / rank.replicas
    shares = rank.sum_over_job(*(own * (stage == rank.stage) for stage in range(rank.stages)))
    emit(Note(f"the stages were idle for {', '.join(f'{share:.0%}' for share in shares)} of the time"))
    return {"pipeline_idle_share": sum(shares) / len(shares)}
