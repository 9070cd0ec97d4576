"""The inside of a worker: takes calls from the parent, one at a time."""

import faulthandler
import sys
import textwrap
import traceback
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from trainshed.errors import InputError, RunError
from trainshed.events import Event, Progress, listening
from trainshed.workers.messages import Call, Raised, Returned


def serve(parent: Connection) -> None:
    def forward(event: Event) -> None:
        if not isinstance(event, Progress):
            print(event)
        parent.send(event)

    with listening(forward):
        while True:
            parent.send(_answer(parent.recv()))


def _answer(call: Call) -> Returned | Raised:
    print(f"--- {call.function}")
    sys.path.extend(folder for folder in call.sys_path if folder not in sys.path)
    try:
        return Returned(resolve_name(call.function)(**call.arguments))
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, InputError | RunError):
            return Raised(error)
        # Unpickling a framework's own exception would import the framework in the parent.
        return Raised(RunError(f"{type(error).__name__}: {_gist(error)}"))


def _gist(error: Exception) -> str:
    """TensorFlow puts a stack trace and a list of graph nodes around its message."""
    lines = (line.strip() for line in str(error).splitlines())
    return textwrap.shorten(" ".join(line for line in lines if not line.startswith(('File "', "[["))), 800)


if __name__ == "__main__":
    faulthandler.enable()
    serve(Connection(int(sys.argv[1])))
