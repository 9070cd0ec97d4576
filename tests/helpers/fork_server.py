"""Imports some modules once, and forks a process for each request: `fork_server.py LISTENER MODULE...`.

One that is given as MODULE:FUNCTION is also called.
"""

import gc
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from multiprocessing.connection import Connection


def next_request(listener):
    """Returns in a new process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([listener, 0], [], [])[0]:  # The suite holds standard input open.
        caller, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return caller
        caller.close()
    os._exit(0)


def fork_for(caller):
    """Returns in the process that was asked for. Its parent stays, to tell how it ended."""
    _, descriptors, _, _ = socket.recv_fds(caller, 1, 4)
    with Connection(caller.detach()) as link:
        command, environment, folder = link.recv()
        if pid := os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
            try:
                link.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
        os.setsid()
        link.send(os.getpid())
    for standard, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, standard)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    return [*command, *map(str, descriptors[3:])]


if __name__ == "__main__":
    for name in sys.argv[2:]:
        preloaded = pkgutil.resolve_name(name if ":" in name else f"{name}:")
        if ":" in name:
            preloaded()
    assert threading.active_count() == 1, "a fork would lack the other threads"
    gc.freeze()
    sys.argv = fork_for(next_request(socket.socket(fileno=int(sys.argv[1]))))
    if context := sys.modules.get("prefect.context"):  # It has read its settings on import.
        context.GLOBAL_SETTINGS_CONTEXT = context.root_settings_context()
        sys.path.append(os.curdir)  # For a test's own script.
        sys.modules["forking"].forked_workers().start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
