"""The suite's servers: Prefect, and a fork server each for Keras, PyTorch and flows.

pytest's first process listens at each one's address, and starts the server when a client first connects.
So xdist's processes share them, and a server that no chosen test needs never starts.
"""

import functools
import os
import select
import socket
import threading
from contextlib import ExitStack, contextmanager

import requests

from forking import PRELOADED, address_variable, fork_server
from trainshed.deployments.servers import START_TIMEOUT_SECONDS, bind, prefect_server

PREFECT_URL = "TRAINSHED_TEST_PREFECT_URL"


@contextmanager
def servers_on_demand(scratch):
    """Put the addresses into the environment, for this process and those that it starts."""
    environment = dict(os.environ)  # Before any test changes it.
    with ExitStack() as stack:
        for kind in PRELOADED:
            (folder := scratch / kind).mkdir()
            listener = socket.create_server(str(folder / "forks"), family=socket.AF_UNIX)
            os.environ[address_variable(kind)] = listener.getsockname()
            start = functools.partial(fork_server, kind, listener, folder, environment)
            stack.enter_context(_on_first_connection(listener, start))
        listener = bind(0)
        os.environ[PREFECT_URL] = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        start = functools.partial(prefect_server, listener, "embedded", meanwhile=lambda: None)
        stack.enter_context(_on_first_connection(listener, start))
        yield


def wait_for_prefect():
    """Return the API's URL once it answers."""
    url = os.environ[PREFECT_URL]
    requests.get(f"{url}/health", timeout=START_TIMEOUT_SECONDS).raise_for_status()
    return url


@contextmanager
def _on_first_connection(listener, start):
    """Enter the context `start()` when a client connects. The client waits in the listener's queue."""
    suite_is_over, signal_the_end = socket.socketpair()

    def wait():
        with listener:  # Once our copy is closed, the clients of a dead server get an error.
            if suite_is_over not in select.select([listener, suite_is_over], [], [])[0]:
                server.enter_context(start())

    with suite_is_over, ExitStack() as server:
        thread = threading.Thread(target=wait, daemon=True)
        thread.start()
        try:
            yield
        finally:
            signal_the_end.close()
            thread.join()
