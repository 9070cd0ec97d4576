"""Links a Prefect flow run and its MLflow run to each other."""

from typing import TYPE_CHECKING

from prefect import get_client, get_run_logger
from prefect.artifacts import create_link_artifact
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from trainshed.artifacts import markdown_text
from trainshed.sources.credentials import without_login

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

MODEL_LABEL = "trainshed.model"


def link_runs(run: "TrackedRun") -> None:
    page = f"{without_login(str(get_current_settings().ui_url))}/runs/flow-run/{flow_run.id}"
    run.set_tags({"prefect.flow_run_id": str(flow_run.id), "prefect.flow_run_name": str(flow_run.name)})
    name = markdown_text(str(flow_run.name)).replace("]", r"\]")  # Whoever starts a run may name it.
    run.describe(f"[{name}]({page})", heading="Prefect flow run")
    create_link_artifact(
        run.url, "Open in MLflow", key="mlflow-run", description="Curves, pictures and model"
    )
    get_run_logger().info("MLflow run: %s", run.url)


def label_with_model(description: str) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, {MODEL_LABEL: description})
