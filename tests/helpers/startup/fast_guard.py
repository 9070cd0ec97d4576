"""Records what a test that is not marked slow must not do, in whichever process that happens."""

import os
import sys

LOG = "TRAINSHED_TEST_FAST_LOG"  # Names a file, while such a test runs.
FRAMEWORKS = {"jax", "keras", "tensorflow", "torch"}


def record(action):
    """Return whether a fast test is running, which then fails."""
    if log := os.environ.get(LOG):
        with open(log, "a") as file:  # noqa: PTH123 - spares an import
            print(action, file=file)
    return bool(log)


def watch_this_process():
    """For a Python that a fast test has started."""

    def on_event(event, arguments):
        if event == "import" and (package := arguments[0].partition(".")[0]) in FRAMEWORKS:
            record(f"loads {package}")

    if "trainshed.deployments.prefect_server" in sys.orig_argv:
        record("starts Prefect")
        os._exit(1)
    sys.addaudithook(on_event)
