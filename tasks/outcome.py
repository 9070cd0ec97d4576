"""Works out how a flow run has ended, for its MLflow run and `trainshed status`."""

from trainshed.display import shown
from trainshed.gate.records import ALREADY_REGISTERED
from trainshed.summary import Summary
from trainshed.tracking.outcomes import DataChanges, Outcome, outcome_of_verdict


def outcome_of(
    summary: Summary, reasons: dict[str, str], is_degraded: bool, error: BaseException | None
) -> Outcome:
    model = summary.model
    if error:
        outcome = "failed" if isinstance(error, Exception) else "killed"
    elif model and model.verdict != ALREADY_REGISTERED:
        outcome = outcome_of_verdict(model.verdict, bool(model.held))
    elif model and model.held:
        outcome = "still held"
    elif reasons:
        outcome = "no new version" if model else "finished"
    else:
        outcome = "nothing to do"
    return Outcome(
        outcome=outcome,
        version=model.version if model else None,
        reasons={task: shown(reason) for task, reason in reasons.items()},
        data=DataChanges.model_validate(summary.data.model_dump()) if summary.data else None,
        held=list(map(shown, model.held)) if model else [],
        degraded=is_degraded,
    )
