"""`trainshed status`: prints each model's champion, held version, last runs and next run."""

import json
import sys
from argparse import Namespace
from datetime import datetime
from typing import TYPE_CHECKING

from trainshed.cli.printing import print_rows, print_wrapped
from trainshed.credentials import redact, redact_setting
from trainshed.deployments.servers import configure_environment
from trainshed.errors import list_some
from trainshed.formatting import printable

if TYPE_CHECKING:
    from trainshed.cli.status_report import ModelStatus
    from trainshed.tracking.history import PastRun

MAX_SCORES = 10
NOT_SERVED = "Nothing will run until `trainshed up` is started, or the work pool's worker if there is one."


def status_command(options: Namespace) -> None:
    configure_environment()
    from trainshed.cli.status_report import read_status  # MLflow and Prefect read the environment.

    status = read_status(options.name)
    if options.json:
        print(json.dumps(redact_setting("", status.model_dump(mode="json"))))
        return
    if options.name:
        _print_model(*status.models)
    elif status.models:
        _print_overview(status.models)
    else:
        print("No model has been trained yet. Start with: trainshed run train/digits")
    for warning in status.warnings:
        print(f"warning: {printable(redact(warning))}", file=sys.stderr)


def _print_overview(models: list["ModelStatus"]) -> None:
    rows = [["name", "champion", "held", "last run", "next run"]]
    for model in models:
        held = f"v{model.held.version}" if model.held else ""
        last = f"{_local(model.runs[0].started)}  {model.runs[0].describe()}" if model.runs else ""
        upcoming = _local(model.next_run.time) if model.next_run else ""
        rows.append([model.name, _champion(model), held, last, upcoming])
    print_rows(rows)
    print()
    if any(model.next_run and not model.next_run.is_served for model in models):
        print(NOT_SERVED)
    print("For one model's runs, scores and reasons: trainshed status NAME")


def _print_model(model: "ModelStatus") -> None:
    _print_redacted("Model:     ", model.name)
    _print_redacted("Champion:  ", _champion(model))
    if held := model.held:
        reasons = [f"- {reason}" for reason in held.reasons]
        _print_redacted("Held:      ", f"v{held.version} waits for a person", *reasons)
        print(f"           Mend the cause and run again, or accept it: {held.command}")
    else:
        print("Held:      nothing")
    if run := model.next_run:
        lines = [f"{_local(run.time)}, {run.recipe} by the schedule {run.schedule}"]
        if not run.is_served:
            lines.append(NOT_SERVED)
        _print_redacted("Next run:  ", *lines)
    else:
        print("Next run:  none is scheduled")
    if model.runs:
        print("\nLast runs")
    for past in model.runs:
        _print_redacted(f"  {_local(past.started)}  ", f"{past.describe()} ({past.recipe})", *_details(past))
    if model.scores:
        print("\nThe champion's score, on the test examples of each run")
        rows = [
            [
                _local(each.time),
                f"v{each.version}",
                f"{each.metric} {each.score:.4f}",
                f"{each.examples:,} examples" if each.examples else "",
                {"scored": "", "degraded": "DEGRADED"}.get(each.event, each.event),
            ]
            for each in reversed(model.scores[-MAX_SCORES:])
        ]
        print_rows(rows, "  ")


def _champion(model: "ModelStatus") -> str:
    if model.champion is None:
        return "none"
    text, health = f"v{model.champion.version}", model.champion.health
    if health is None:
        return text
    if health.score is None:
        return f"{text}, which could not be scored on the last test examples"
    text += f", {health.metric} {health.score:.4f}"
    if health.degraded:
        text += f", DEGRADED from {health.reference:.4f}"
    return f"{text}; it {health.describe_unknown()}" if health.unknown_examples else text


def _details(run: "PastRun") -> list[str]:
    lines = []
    if "train" in run.reasons:
        lines.append(f"trained: {run.reasons['train'] or 'no reason was recorded'}")
    elif run.reasons and not run.error:
        lines += [f"{task} ran: {reason}".removesuffix(": ") for task, reason in run.reasons.items()]
    if (data := run.data) and (data.added or data.removed or data.relabelled):
        classes = f" (in {list_some(data.by_class)})" if data.by_class else ""
        lines.append(f"data: {data.describe()}{classes}")
    if run.outcome == "held" and run.held:
        lines.append(f"held: {run.held[0]}")
    if error := (run.error or "").strip().splitlines():
        lines.append(f"error: {error[-1 if error[0].startswith('Traceback') else 0]}")
    return lines


def _print_redacted(label: str, *lines: str) -> None:
    print_wrapped(label, *map(redact, lines))


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%a %Y-%m-%d %H:%M}"
