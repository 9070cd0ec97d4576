"""The inside of a worker: takes calls from the parent, one at a time."""

import faulthandler
import os
import re
import sys
import textwrap
import threading
import time
import traceback
from multiprocessing.connection import Connection

from trainshed.cache.dependencies import audited, recording
from trainshed.errors import InputError, Pruned, RunError
from trainshed.events import Event, FilesRead, Progress, listening
from trainshed.workers.calls import Call, Heartbeat, Raised, Returned, Stop
from trainshed.workers.network import place

SECONDS_BETWEEN_HEARTBEATS = 0.5


def serve(parent: Connection) -> None:
    busy, sending = threading.Event(), threading.Lock()
    reported = 0  # How many files the parent has heard of in this call.

    def send(message: object) -> None:
        try:
            with sending:
                parent.send(message)
        except OSError:
            os._exit(0)  # The run is gone, and the main thread may be waiting for other workers for ever.

    def report_reads() -> None:
        # Before each event, so that a killed job's checkpoint has its dependencies beside it.
        nonlocal reported
        if reported != (reported := len(reads.read) + len(reads.written)) and reads.read:
            send(FilesRead(reads.dependencies()))

    def forward(event: Event) -> None:
        report_reads()
        if not isinstance(event, Progress):
            print(event)
        send(event)
        if parent.poll() and isinstance(parent.recv(), Stop):
            raise Pruned

    def beat() -> None:
        while busy.wait():
            send(Raised(RunError(place.trouble)) if place.trouble else Heartbeat())
            time.sleep(SECONDS_BETWEEN_HEARTBEATS)

    threading.Thread(target=beat, daemon=True).start()
    # For the worker's life, since a warm one may keep what it read for an earlier call.
    with listening(forward), recording() as reads:
        while True:
            try:
                call = parent.recv()
            except (EOFError, OSError):
                os._exit(0)  # TensorFlow's own way out waits for the other workers.
            if isinstance(call, Stop):  # Its call had already ended.
                continue
            busy.set()
            reported = 0
            answer = _answer(call)
            report_reads()
            busy.clear()
            send(answer)


def _answer(call: Call) -> Returned | Raised:
    print(f"--- {call.function}")
    sys.path.extend(folder for folder in call.sys_path if folder not in sys.path)
    os.environ.update(call.environment)
    try:
        return Returned(audited(call.function)(**call.arguments))
    except Pruned:
        return Returned(None)
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, InputError | RunError):
            return Raised(error)
        # Unpickling a framework's own exception would import the framework in the parent.
        return Raised(RunError(f"{type(error).__name__}: {_gist(error)}"))


def _gist(error: Exception) -> str:
    """TensorFlow puts a stack trace and a list of graph nodes around its message, and Keras makes it bold."""
    lines = (line.strip() for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines())
    return textwrap.shorten(" ".join(line for line in lines if not line.startswith(('File "', "[["))), 800)


if __name__ == "__main__":
    faulthandler.enable()
    serve(Connection(int(sys.argv[1])))
