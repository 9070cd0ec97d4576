"""Runs first in every Python that the tests start. Collecting garbage takes a quarter of a large import."""

import atexit
import gc
import os
import sys

import fast_guard

gc.set_threshold(50_000)
atexit.register(gc.freeze)

# TensorFlow imports JAX wherever it finds it, and only the tests' environment has it.
if {"trainshed.workers.serve", "warming:keras", "mlflow.pyfunc.scoring_server.app:app"} & {*sys.orig_argv}:
    sys.modules["jax"] = None

if fast_guard.LOG in os.environ:
    fast_guard.watch_this_process()

if os.path.exists(shared := os.environ.get("TRAINSHED_TEST_SHARED_FORKS", "")):  # noqa: PTH110 - spares an import
    from pathlib import Path

    sys.path.append(str(Path(__file__).parents[1]))
    import forking

    sys.path.pop()
    forking.use_shared_forks(Path(shared))
