"""Six Prefect tasks that do nothing but log to MLflow: `empty_flow.py MLFLOW_URI`."""

import sys

import mlflow
from prefect import flow, task


@task
def step(number: int) -> int:
    mlflow.log_metric(f"step_{number}", number)
    return number + 1


@flow
def six_steps() -> None:
    mlflow.set_tracking_uri(sys.argv[1])
    with mlflow.start_run():
        number = 0
        for _ in range(6):
            number = step(number)


six_steps()
