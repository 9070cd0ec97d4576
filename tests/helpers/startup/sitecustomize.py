"""Runs first in every Python that the tests start. Collecting garbage takes a quarter of a large import."""

import atexit
import gc
import os
import sys

gc.set_threshold(50_000)
atexit.register(gc.freeze)

# TensorFlow imports JAX wherever it finds it, and only the tests' environment has it.
if {"trainshed.workers.serve", "warming:keras", "mlflow.pyfunc.scoring_server.app:app"} & {*sys.orig_argv}:
    sys.modules["jax"] = None

if os.path.exists(lent := os.environ.get("TRAINSHED_TEST_LENT_FORKS", "")):  # noqa: PTH110 - spares an import
    from pathlib import Path

    sys.path.append(str(Path(__file__).parents[1]))
    import forking

    sys.path.pop()
    forking.borrow(Path(lent))
