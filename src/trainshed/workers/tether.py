"""Runs a module, and kills this process group when the parent is gone.

The parent holds the other end of standard input, which the system closes even on SIGKILL.
"""

import fcntl
import os
import runpy
import signal
import sys
import threading

from trainshed.garbage import collect_rarely
from trainshed.workers.tensorflow_import import TensorFlowFinder


def _die_at_end_of(tether: int) -> None:
    if sys.platform == "linux":  # The kernel does it, since a library's long call can starve this thread.
        fcntl.fcntl(tether, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(tether, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(tether, fcntl.F_SETFL, os.O_ASYNC)
    os.read(tether, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_at_end_of, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that code which reads its input does not hang.
    collect_rarely()
    sys.meta_path.insert(0, TensorFlowFinder())
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
