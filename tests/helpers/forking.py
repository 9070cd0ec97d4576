"""Starts the tests' workers and flows as forks of a process that has made their imports, which are slow.

Each is still a new process with the real libraries. `support.start` starts one as users do.
"""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from trainshed.engines.settings import ONEDNN
from trainshed.workers.process import TUNING

PRELOADED = {
    "keras": [
        "keras",
        "matplotlib.backends.backend_agg",
        "trainshed.problems.classification.report",
        "trainshed.problems.images.evaluate",
        "trainshed.problems.images.train",
        "trainshed.tracking.smoke_test",
        "warming:keras",
    ],
    "torch": [
        "torch.distributed.optim",
        "torch.distributed.pipelining",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.bert.modeling_bert",
        "pandas",
        "pydantic.main",
        "trainshed.tracking.smoke_test",
    ],
    "flow": [
        "forking",
        "alembic.command",
        "mlflow.server.handlers",
        "mlflow.store.model_registry.sqlalchemy_store",
        "mlflow.store.tracking.sqlalchemy_store",
        "prefect.flow_engine",
        "prefect.task_engine",
        "sqlalchemy.dialects.sqlite",
        "trainshed.deployments.connection",
        "trainshed.runtime.flow",
        "trainshed.runtime.session",
        "trainshed.tracking.packaging",
        "warming:flow",
    ],
}
LENT = "TRAINSHED_TEST_LENT_FORKS"  # See `lending`.
_one_at_a_time = threading.Lock()  # A search starts workers from several threads.


def forked_workers(framework="keras"):
    return _workers_from(lambda: address_of(framework))


def _workers_from(address):
    def popen(command, **options):
        if "trainshed.workers.serve" not in command:
            return subprocess.Popen(command, **options)
        module_and_arguments = command[command.index("-m") + 1 : -1]
        output, environment = options["stdout"], options["env"]
        return Fork(
            address(), module_and_arguments, environment, Path.cwd(), [output, output], options["pass_fds"]
        )

    return mock.patch(
        "trainshed.workers.process.subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": popen})
    )


def forked_command(*arguments, cwd, program="trainshed", **environment):
    """Like `support.start`. A recipe must be one that runs on Keras."""
    address_of("keras")  # Else the fork would start a server of its own.
    address, given = address_of("flow"), {name: str(value) for name, value in environment.items()}
    outputs = [tempfile.TemporaryFile("w+") for _ in ("out", "err")]  # noqa: SIM115 - they go with the fork
    return Fork(address, [program, *map(str, arguments)], os.environ | given, cwd, outputs)


@contextmanager
def lending(folder, framework="keras", flows=False):
    """Meanwhile, a Python that starts with `folder` in the variable LENT forks its workers.

    With `flows`, one that Prefect's runner starts hands the whole run to a fork, which no signal reaches.
    """
    folder.mkdir()
    (folder / "workers").symlink_to(address_of(framework))
    if flows:
        (folder / "flows").symlink_to(address_of("flow"))
    try:
        yield {LENT: folder}
    finally:
        shutil.rmtree(folder)


def borrow(folder):
    """The other side of `lending`, which sitecustomize calls."""
    address, flows = str((folder / "workers").readlink()), folder / "flows"
    if sys.orig_argv[1:] == ["-m", "prefect.engine"] and flows.exists():
        environment = os.environ | {_variable("keras"): address}
        outputs = [sys.stdout, sys.stderr]
        flow = Fork(str(flows.readlink()), ["prefect.engine"], environment, Path.cwd(), outputs)
        os._exit(flow.wait())
    _workers_from(lambda: address).start()


def address_of(kind):
    """Starts the server, unless this process or one that it descends from has done so."""
    with _one_at_a_time:
        if _variable(kind) not in os.environ:
            os.environ[_variable(kind)] = _start_server(kind)
        return os.environ[_variable(kind)]


def _variable(kind):
    return f"TRAINSHED_TEST_{kind.upper()}_FORKS"


def _start_server(kind):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    # What the libraries read on import, which is before a fork gets its own environment.
    environment = {"TRAINSHED_HOME": f"{folder}/home", "TMPDIR": folder}
    if kind != "flow":
        environment |= TUNING | {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": folder, "MPLCONFIGDIR": folder}
    if kind == "keras":
        environment |= (
            ONEDNN  # As for the packaged networks. A fork has loaded TensorFlow, and cannot choose.
        )
    if kind == "torch":
        environment["OMP_NUM_THREADS"] = "1"  # As in qa/conftest.py.
    with socket.create_server(f"{folder}/forks", family=socket.AF_UNIX) as listener:
        script = Path(__file__).with_name("fork_server.py")
        server = subprocess.Popen(
            [sys.executable, "-u", script, str(listener.fileno()), *PRELOADED[kind]],
            stdin=subprocess.PIPE,
            env=os.environ | environment,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        atexit.register(server.communicate)
        return listener.getsockname()


class Fork:
    """The part of Popen that a `Child` and the tests use."""

    def __init__(self, address, command, environment, cwd, outputs, pass_fds=()):
        self.args, self.returncode, self._outputs = command, None, outputs
        self._tether, theirs = socket.socketpair()
        with socket.socket(socket.AF_UNIX) as server, theirs:
            server.connect(address)
            socket.send_fds(server, [b"."], [*(file.fileno() for file in [theirs, *outputs]), *pass_fds])
            self._link = Connection(server.detach())
        self._link.send((command, dict(environment), str(cwd)))
        self.pid = self._link.recv()

    def poll(self):
        return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None and self._link.poll(timeout):
            self.returncode = self._link.recv()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout=None):
        self._tether.close()
        assert self.wait(timeout) is not None, "it did not end"
        return [self._text_of(file) for file in self._outputs if not file.closed]

    @property
    def said(self):
        """Its standard error so far."""
        return self._text_of(self._outputs[1])

    def _text_of(self, file):
        return os.pread(file.fileno(), 2**24, 0).decode()
