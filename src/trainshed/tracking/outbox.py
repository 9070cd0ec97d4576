"""Metrics on their way to MLflow. Training never waits for them."""

import threading

from mlflow import MlflowClient
from mlflow.entities import Metric

from trainshed.tracking.patience import call_aside


class Outbox:
    """MLflow's own asynchronous logging drops what it cannot send, and says nothing."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self._run_id = client, run_id
        self._waiting: list[Metric] = []
        self._sending = threading.Lock()
        self._is_called_for = False

    def add(self, metrics: list[Metric]) -> None:
        self._waiting += metrics
        if not self._is_called_for:
            self._is_called_for = True
            call_aside(self.send)  # What fails there stays here, for the next `send`.

    def send(self) -> None:
        with self._sending:
            self._is_called_for = False
            if batch := self._waiting.copy():
                self._client.log_batch(self._run_id, metrics=batch, synchronous=True)
                del self._waiting[: len(batch)]
