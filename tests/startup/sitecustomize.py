"""Runs first in every Python that the tests start. Collecting garbage takes a quarter of a large import."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
