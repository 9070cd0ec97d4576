"""The Prefect events that an automation can wait for. Their names and payloads are public."""

from typing import Any

from prefect import Flow, State
from prefect.client.schemas import FlowRun
from prefect.client.schemas.objects import Flow as StoredFlow
from prefect.events import emit_event

from trainshed.gate.records import Health
from trainshed.sources.credentials import redact

PROMOTED = "trainshed.model.promoted"
HELD = "trainshed.model.held"
DEGRADED = "trainshed.model.degraded"
FAILED = "trainshed.run.failed"


def announce_promotion(name: str, version: int, previous: int | None, verdict: str) -> None:
    _announce(PROMOTED, name, version, previous_version=previous, verdict=verdict)


def announce_hold(name: str, version: int, champion: int | None, reasons: list[str]) -> None:
    _announce(HELD, name, version, champion_version=champion, reasons=reasons)


def announce_degradation(name: str, version: int, health: Health) -> None:
    _announce(
        DEGRADED, name, version, **health.model_dump(include={"metric", "score", "reference", "examples"})
    )


def _announce(event: str, name: str, version: int, **more: Any) -> None:
    emit_event(
        event,
        {"prefect.resource.id": f"trainshed.model.{name}", "prefect.resource.name": name},
        payload={"name": name, "version": version, **more},
    )


def announce_failure(flow: Flow[Any, Any] | StoredFlow, flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook, so that a config which never gets as far as a task counts too."""
    recipe = f"{flow.name}/{flow_run.parameters.get('recipe')}"
    emit_event(
        FAILED,
        {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}", "prefect.resource.name": flow_run.name},
        payload={"recipe": recipe, "flow_run_id": str(flow_run.id), "error": redact(state.message or "")},
    )
