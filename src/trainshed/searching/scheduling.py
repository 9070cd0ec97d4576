"""Keeps every lane busy with a trial, each on a thread of its own."""

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from trainshed.events import interruptible
from trainshed.searching.proposing import Judge, Proposer
from trainshed.searching.space import Point
from trainshed.searching.trials import Trial

Lane = TypeVar("Lane")


def run_side_by_side(
    proposer: Proposer,
    lanes: Sequence[Lane],
    run: Callable[[Lane, int, Point, Judge | None], Trial],
    room: Callable[[], int],
) -> list[Trial]:
    """By number. Ctrl-C, or an error that `run` lets out, stops all the others.

    `room` says how many can run just now, where a cluster may lose workers.
    """
    free = list(reversed(lanes))  # The warm ones are at the end, and are taken first.
    running: dict[Future[Trial], Lane] = {}
    finished: dict[int, Trial] = {}
    stopping = threading.Event()

    def stop_if_told() -> None:
        if stopping.is_set():
            raise KeyboardInterrupt

    with ThreadPoolExecutor(len(lanes)) as threads, interruptible(stop_if_told):
        try:
            while len(finished) < proposer.total:
                while free and len(running) < max(room(), 1) and (proposal := proposer.propose(finished)):
                    lane = free.pop()
                    trial_on_lane = functools.partial(run, lane, *proposal)
                    running[threads.submit(contextvars.copy_context().run, trial_on_lane)] = lane
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    trial = future.result()
                    free.insert(0 if trial.status == "failed" else len(free), running.pop(future))
                    finished[trial.number] = trial
        finally:
            stopping.set()
    return [finished[number] for number in sorted(finished)]
