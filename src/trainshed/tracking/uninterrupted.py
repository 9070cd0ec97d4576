"""Keeps Ctrl-C and SIGTERM out of MLflow's calls.

One that lands inside a write leaves SQLite locked, and the run could then not be marked as killed.
Python raises them in the main thread only, so each call is made in another.
"""

import contextvars
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Uninterrupted:
    def __init__(self, client: object) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._client, name)
        return functools.partial(_call_aside, member) if callable(member) else member


def _call_aside(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*arguments, **options))
        except BaseException as error:
            outcome.set_exception(error)

    # A daemon, so that a long upload does not hold up the exit.
    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return outcome.result()
