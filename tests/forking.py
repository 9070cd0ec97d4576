"""Starts the tests' workers as forks of a process that has imported their framework, which is slow.

Each is still a new process with the real framework. Runs through the command line start theirs as users' do.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

PRELOADED = {
    "keras": ["keras"],
    "torch": [
        "torch.distributed.optim",
        "torch.distributed.pipelining",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.bert.modeling_bert",
        "pandas",
    ],
}
SERVERS = {framework: multiprocessing.forkserver.ForkServer() for framework in PRELOADED}
_one_at_a_time = threading.Lock()  # A search starts workers from several threads, and patches are global.


def forked_workers(framework="keras"):
    server = SERVERS[framework]
    server.set_forkserver_preload(["forking", *PRELOADED[framework]])

    def popen(command, **options):
        if "trainshed.workers.serve" not in command:
            return subprocess.Popen(command, **options)
        return Fork(server, command, **options)

    return mock.patch(
        "trainshed.workers.child.subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": popen})
    )


class Fork:
    """The part of Popen that a `Child` uses."""

    def __init__(self, server, command, stdout, env, pass_fds, **_):
        self._tether, theirs = multiprocessing.Pipe()
        # The server starts with the first worker, and so imports the framework in a worker's environment.
        with (
            _one_at_a_time,
            theirs,
            Connection(os.dup(pass_fds[0])) as calls,
            mock.patch.dict(os.environ, env),
            mock.patch("multiprocessing.forkserver.connect_to_new_process", server.connect_to_new_process),
        ):
            self._process = multiprocessing.get_context("forkserver").Process(
                target=_become, args=(command, env, stdout.name, theirs, calls)
            )
            self._process.start()
        self._tether.recv()
        self.pid, self.terminate = self._process.pid, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self._process.exitcode

    def communicate(self):
        self._tether.close()
        self.wait()


def _become(command, environment, log, tether, calls):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    with Path(log).open("ab") as output:
        for descriptor, file in enumerate([tether, output, output]):
            os.dup2(file.fileno(), descriptor)
    sys.stdout.reconfigure(write_through=True)
    tether.send("ready")
    sys.argv = [*command[command.index("-m") + 1 : -1], str(calls.fileno())]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
