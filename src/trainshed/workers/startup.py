"""Starts every child process: sets up the parent watchdog and TensorFlow's import, and then runs a module."""

import atexit
import fcntl
import gc
import os
import runpy
import signal
import sys
import threading

from trainshed.workers.tensorflow_import import (
    TensorFlowFinder,
)


def tune_python_gc() -> None:
    """Collect garbage less often. Our libraries' imports make millions of objects, and hardly any garbage."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Otherwise the collection at exit visits them all once more.


def _watch_parent(parent_pipe: int) -> None:
    """Kill this process group when the parent's end of the pipe closes, which it does even on SIGKILL."""
    if sys.platform == "linux":  # The kernel does it, since a library's long call can starve this thread.
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
    os.read(parent_pipe, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_watch_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that code which reads its input does not hang.
    tune_python_gc()
    sys.meta_path.insert(0, TensorFlowFinder())
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
