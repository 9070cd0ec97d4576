"""A worker on a Dask cluster, as the run sees it: the same pipe, with Dask's queues in the middle."""

import multiprocessing
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import distributed

from trainshed.cluster.dask_relay import SECONDS_BETWEEN_LOOKS, SECONDS_BETWEEN_SIGNS_OF_LIFE, relay
from trainshed.workers.allowance import Allowance


class DaskWorker:
    def __init__(
        self,
        client: distributed.Client,
        host: str | None,
        allowance: Allowance,
        timeout: float,
        log: Path,
        name: str,
    ) -> None:
        self.client, self.host = client, host
        self.name = f"{name} for Dask"
        self.where_to_look = f"Its log is {log}"
        self._timeout = timeout
        self._status: int | None = None
        self._calls, self._answers = distributed.Queue(client=client), distributed.Queue(client=client)
        self._task = client.submit(
            relay,
            self._calls,
            self._answers,
            log,
            allowance,
            workers=host,
            allow_other_workers=host is not None,
            pure=False,
        )
        self.connection, theirs = multiprocessing.Pipe()
        self._pump = threading.Thread(target=self._pump_until_lost, args=(theirs,), daemon=True)
        self._pump.start()

    def exit_status(self) -> int | None:
        return self._status

    def close(self) -> None:
        self.connection.close()
        self._pump.join()

    def _pump_until_lost(self, run: Connection) -> None:
        # Closing the pipe is how the run learns of any failure here.
        with run, suppress(EOFError, OSError):
            try:
                self._pump_messages(run)
            finally:
                self._task.cancel()
                self._calls.close()
                self._answers.close()

    def _pump_messages(self, run: Connection) -> None:
        heard_at, started = time.monotonic(), False
        while time.monotonic() - heard_at < self._timeout:
            if run.poll(SECONDS_BETWEEN_LOOKS):
                self._calls.put(run.recv_bytes())
            for _ in range(self._answers.qsize()):
                said, heard_at = self._answers.get(), time.monotonic()
                if not isinstance(said, str):
                    for message in said:
                        run.send_bytes(message)
                elif started:  # Its Dask worker died, and another has started it anew, without the call.
                    return
                else:
                    self.host, self.name, started = said, f"The worker on {said}", True
            is_overdue = started and time.monotonic() - heard_at > 2 * SECONDS_BETWEEN_SIGNS_OF_LIFE
            if is_overdue and self.host not in self.client.nthreads():
                return
            if self._task.done():
                self._status = self._task.result() if self._task.status == "finished" else None
                return
        if not started:
            self.where_to_look = (
                f"No Dask worker had a thread free within {self._timeout:g} s (strategy.timeout_seconds)."
            )
