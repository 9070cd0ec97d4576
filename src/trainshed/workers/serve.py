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
from pkgutil import resolve_name

from trainshed.errors import InputError, Pruned, RunError
from trainshed.events import Event, Progress, listening
from trainshed.workers.messages import Call, Heartbeat, Raised, Returned, Stop
from trainshed.workers.place import place

SECONDS_BETWEEN_HEARTBEATS = 0.5


def serve(parent: Connection) -> None:
    busy, sending = threading.Event(), threading.Lock()

    def send(message: object) -> None:
        try:
            with sending:
                parent.send(message)
        except OSError:
            os._exit(0)  # The run is gone, and the main thread may be waiting for other workers for ever.

    def forward(event: Event) -> None:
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
    with listening(forward):
        while True:
            try:
                call = parent.recv()
            except (EOFError, OSError):
                os._exit(0)  # TensorFlow's own way out waits for the other workers.
            if isinstance(call, Stop):  # Its call had already ended.
                continue
            busy.set()
            answer = _answer(call)
            busy.clear()
            send(answer)


def _answer(call: Call) -> Returned | Raised:
    print(f"--- {call.function}")
    sys.path.extend(folder for folder in call.sys_path if folder not in sys.path)
    os.environ.update(call.environment)
    try:
        return Returned(resolve_name(call.function)(**call.arguments))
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
