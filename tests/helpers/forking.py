"""Starts the tests' workers and flows as forks of a process that has made their imports, which are slow.

Each is still a new process with the real libraries. `support.start` starts one as users do.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import fast_guard

from trainshed.engines.settings import ONEDNN
from trainshed.workers.process import TUNING

PRELOADED = {
    "keras": [
        "keras",
        "warming:plots",
        "trainshed.gate.comparison",
        "trainshed.problems.fitting",
        "trainshed.problems.hooks",
        "trainshed.problems.images.evaluate",
        "trainshed.problems.images.train",
        "trainshed.tracking.smoke_test",
        "warming:keras",
    ],
    "torch": [
        "torch._dynamo",
        "torch.distributed.optim",
        "torch.export.passes",
        "torch.export.pt2_archive._package",
        "torch.distributed.pipelining",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.bert.modeling_bert",
        "pandas",
        "pydantic.main",
        "warming:plots",
        "trainshed.gate.comparison",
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
        "warming:plots",
    ],
}
SHARED_FORKS = "TRAINSHED_TEST_SHARED_FORKS"  # See `sharing_forks`.


def forked_workers(framework="keras"):
    """Return a context in which the workers that this process starts are forks."""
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
    address, given = address_of("flow"), {name: str(value) for name, value in environment.items()}
    outputs = [tempfile.TemporaryFile("w+") for _ in ("out", "err")]  # noqa: SIM115 - they go with the fork
    return Fork(address, [program, *map(str, arguments)], os.environ | given, cwd, outputs)


@contextmanager
def sharing_forks(folder, framework="keras", flows=False):
    """Meanwhile, a Python that starts with `folder` in the variable SHARED_FORKS forks its workers.

    With `flows`, one that Prefect's runner starts hands the whole run to a fork, which no signal reaches.
    """
    folder.mkdir()
    (folder / "workers").symlink_to(address_of(framework))
    if flows:
        (folder / "flows").symlink_to(address_of("flow"))
    try:
        yield {SHARED_FORKS: folder}
    finally:
        shutil.rmtree(folder)


def use_shared_forks(folder):
    """The other side of `sharing_forks`, which sitecustomize calls."""
    address, flows = str((folder / "workers").readlink()), folder / "flows"
    if sys.orig_argv[1:] == ["-m", "prefect.engine"] and flows.exists():
        environment = os.environ | {address_variable("keras"): address}
        outputs = [sys.stdout, sys.stderr]
        flow = Fork(str(flows.readlink()), ["prefect.engine"], environment, Path.cwd(), outputs)
        os._exit(flow.wait())
    _workers_from(lambda: address).start()


def address_of(kind):
    """Return the address of a fork server, which starts when it is first used: see shared_servers.py."""
    if fast_guard.record(f"uses the {kind} fork server"):
        raise RuntimeError("Only a test that is marked slow may use a fork server.")
    return os.environ[address_variable(kind)]


def address_variable(kind):
    return f"TRAINSHED_TEST_{kind.upper()}_FORKS"


def fork_server(kind, listener, folder, environment):
    """Start a server. Leaving the context of the returned process closes its input, which ends it."""
    # What the libraries read on import, which is before a fork gets its own environment.
    environment = environment | {"TRAINSHED_HOME": f"{folder}/home", "TMPDIR": str(folder)}
    if kind != "flow":
        environment |= TUNING | dict.fromkeys(("KERAS_HOME", "MPLCONFIGDIR"), str(folder))
        environment["KERAS_BACKEND"] = "tensorflow"
    if kind == "keras":
        # As for the packaged networks. A fork has loaded TensorFlow, and cannot choose.
        environment |= ONEDNN
    if kind == "torch":
        environment["OMP_NUM_THREADS"] = "1"  # As in torch_fixtures.py.
    script = Path(__file__).with_name("fork_server.py")
    return subprocess.Popen(
        [sys.executable, "-u", script, str(listener.fileno()), *PRELOADED[kind]],
        stdin=subprocess.PIPE,
        cwd=folder,
        env=environment,
        pass_fds=[listener.fileno()],
        start_new_session=True,
    )


class Fork:
    """The part of Popen that a `Child` and the tests use."""

    def __init__(self, address, command, environment, cwd, outputs, pass_fds=()):
        self.args, self.returncode, self._outputs = command, None, outputs
        self._stdin, theirs = socket.socketpair()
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
        self._stdin.close()
        assert self.wait(timeout) is not None, "it did not end"
        return [self._text_of(file) for file in self._outputs if not file.closed]

    @property
    def said(self):
        """Its standard error so far."""
        return self._text_of(self._outputs[1])

    def _text_of(self, file):
        return os.pread(file.fileno(), 2**24, 0).decode()
