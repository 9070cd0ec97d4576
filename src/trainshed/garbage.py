"""Python's cycle collector, for the processes that are ours. A caller of the API keeps its own settings."""

import atexit
import gc


def collect_rarely() -> None:
    """Our libraries' imports make millions of objects, and hardly any garbage."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Else the way out goes through them all once more.
