"""A worker's main loop, which takes calls from the parent one at a time."""

import faulthandler
import gc
import importlib
import os
import re
import sys
import textwrap
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from trainshed.cache.dependencies import import_audited, recording
from trainshed.errors import InputError, Pruned, RunError
from trainshed.events import Event, FilesRead, Progress, listening
from trainshed.workers.calls import Call, Heartbeat, Preload, Raised, Returned, Stop
from trainshed.workers.network import this_worker

HEARTBEAT_SECONDS = 0.5


def serve(parent: Connection) -> None:
    """Answer calls until the parent is gone. During a call, send it events and heartbeats."""
    busy, sending = threading.Event(), threading.Lock()
    reported = 0  # How many files the parent has heard of in this call.

    def send(message: object) -> None:
        try:
            with sending:
                parent.send(message)
        except OSError:
            os._exit(0)  # The run is gone, and the main thread may be waiting for other workers for ever.

    def report_reads() -> None:
        # This runs before each event, so that a killed job's checkpoint has its dependencies beside it.
        nonlocal reported
        before, reported = reported, len(reads.read) + len(reads.written)
        if reported != before and reads.read:
            send(FilesRead(reads.dependencies()))

    def forward(event: Event) -> None:
        report_reads()
        if not isinstance(event, Progress):
            print(event)
        send(event)
        if parent.poll() and isinstance(parent.recv(), Stop):
            raise Pruned

    def send_heartbeats() -> None:
        while busy.wait():
            send(Raised(RunError(this_worker.failure)) if this_worker.failure else Heartbeat())
            time.sleep(HEARTBEAT_SECONDS)

    threading.Thread(target=send_heartbeats, daemon=True).start()
    # Reads are recorded for the worker's life, since a warm one may keep what it read for an earlier call.
    with listening(forward), recording() as reads:
        while True:
            try:
                call = parent.recv()
            except (EOFError, OSError):
                os._exit(0)  # TensorFlow's own way out waits for the other workers.
            if isinstance(call, Stop):  # Its call had already ended.
                continue
            if isinstance(call, Preload):
                _preload(call, parent)
                continue
            busy.set()
            reported = 0
            answer = _answer(call)
            report_reads()
            busy.clear()
            send(answer)


def _preload(wanted: Preload, parent: Connection) -> None:
    for_fork = Connection(recv_handle(parent)) if wanted.forks else None
    os.environ.update(wanted.environment)
    with suppress(Exception):  # The call that needs the module reports it.
        for module in wanted.modules:
            importlib.import_module(module)
    gc.freeze()  # Keras collects garbage for each model, and would visit all that was imported.
    if for_fork:
        with for_fork:
            if not os.fork():
                parent.close()
                serve(for_fork)


def _answer(call: Call) -> Returned | Raised:
    print(f"--- {call.function}")
    sys.path.extend(folder for folder in call.sys_path if folder not in sys.path)
    os.environ.update(call.environment)
    try:
        return Returned(import_audited(call.function)(**call.arguments))
    except Pruned:
        return Returned(None)
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, InputError | RunError):
            return Raised(error)
        # Unpickling a framework's own exception would import the framework in the parent.
        return Raised(RunError(f"{type(error).__name__}: {_short_message(error)}"))


def _short_message(error: Exception) -> str:
    """Return the message without TensorFlow's stack trace and graph nodes, or Keras's bold type."""
    lines = (line.strip() for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines())
    return textwrap.shorten(" ".join(line for line in lines if not line.startswith(('File "', "[["))), 800)


if __name__ == "__main__":
    faulthandler.enable()
    serve(Connection(int(sys.argv[1])))
