"""What a task does about a worker that dies, and about a lack of memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.errors import InputError, Outage, RunError
from trainshed.events import Caution, Event, Metrics, Note, check_in, emit
from trainshed.tasks.reporting import Reporter
from trainshed.workers.calls import LostWorker

STEPPING = ("train", "measure")
WITHOUT_A_MODEL = ("download", "prepare", "context")
# How NumPy, TensorFlow and PyTorch say it, and what is said of a worker that the kernel may have killed.
NO_MEMORY = re.compile(
    r"MemoryError|ResourceExhaustedError|can't allocate memory|bad_alloc|start new thread|lack of memory"
)


class Attempts:
    """Hears one task, which Prefect may run several times over."""

    def __init__(self, reporter: Reporter, retries: int) -> None:
        self.reporter, self.retries = reporter, retries
        self.losses: list[LostWorker] = []
        self._heard: set[object] = set()

    def __call__(self, event: Event) -> None:
        """A new attempt reports its curve from the start, and MLflow would keep each point twice."""
        if isinstance(event, Metrics | Caution):
            what = event if isinstance(event, Caution) else (event.step, event.unit, *event.values)
            if self.losses and what in self._heard:
                return
            self._heard.add(what)
        self.reporter(event)
        check_in()  # For work in the flow's own process, which waits for nothing.

    @contextmanager
    def one(self) -> Iterator[None]:
        if self.losses:
            emit(
                Note(f"{self.losses[-1]}\nTrying again ({len(self.losses)} of train.retries={self.retries}).")
            )
        try:
            yield
        except LostWorker as error:
            self.losses.append(error)
            raise
        except RunError as error:
            if self.losses and not isinstance(error, Outage):  # A host that is gone now was the cause.
                raise RunError(f"{self.losses[0]}\nOn the next try: {error}") from error
            raise


@contextmanager
def explaining_memory(task: str, example_size: str) -> Iterator[None]:
    """`example_size` is the setting that makes each example smaller, if the problem has one."""
    try:
        yield
    except (InputError, RunError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not NO_MEMORY.search(str(error)):
            raise
        sizes = ["train.micro_batch_size"] * (task in STEPPING) + [example_size] * bool(example_size)
        sizes += ["a size under model.*"] * (task not in WITHOUT_A_MODEL)
        kind = InputError if isinstance(error, InputError) else RunError
        cause = f"{task} ran out of memory." if isinstance(error, MemoryError) else error
        advice = f"To need less, lower {' or '.join(sizes)}." if sizes else "Use less data, or more memory."
        raise kind(f"{cause}\n{advice}") from error
