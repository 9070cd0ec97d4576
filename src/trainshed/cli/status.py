"""`trainshed status`."""

import json
import sys
import textwrap
from argparse import Namespace
from datetime import datetime
from typing import TYPE_CHECKING

from trainshed.cli.printing import print_rows
from trainshed.credentials import redact, redact_setting
from trainshed.deployments.servers import configure_environment
from trainshed.errors import list_some
from trainshed.formatting import printable

if TYPE_CHECKING:
    from trainshed.cli.status_report import ModelStatus
    from trainshed.tracking.history import PastRun

WIDTH = 110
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
        last = "".join(f"{_local(run.started)}  {run.describe()}" for run in model.runs[:1])
        upcoming = _local(model.next_run.time) if model.next_run else ""
        rows.append([model.name, _champion(model), held, last, upcoming])
    print_rows(rows)
    print()
    if any(model.next_run and not model.next_run.is_served for model in models):
        print(NOT_SERVED)
    print("For one model's runs, scores and reasons: trainshed status NAME")


def _print_model(model: "ModelStatus") -> None:
    _print_wrapped("Model:     ", model.name)
    _print_wrapped("Champion:  ", _champion(model))
    if held := model.held:
        _print_wrapped(
            "Held:      ", f"v{held.version} waits for a person", *(f"- {x}" for x in held.reasons)
        )
        print(f"           Mend the cause and run again, or accept it: {held.command}")
    else:
        print("Held:      nothing")
    if run := model.next_run:
        lines = [f"{_local(run.time)}, {run.recipe} by the schedule {run.schedule}"]
        _print_wrapped("Next run:  ", *lines if run.is_served else [*lines, NOT_SERVED])
    else:
        print("Next run:  none is scheduled")
    if model.runs:
        print("\nLast runs")
    for past in model.runs:
        _print_wrapped(f"  {_local(past.started)}  ", f"{past.describe()} ({past.recipe})", *_details(past))
    if model.scores:
        print("\nThe champion's score, on the test examples of each day")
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
    if run.outcome == "held":
        lines += [f"held: {reason}" for reason in run.held[:1]]
    if error := (run.error or "").strip().splitlines():
        lines.append(f"error: {error[-1 if error[0].startswith('Traceback') else 0]}")
    return lines


def _print_wrapped(label: str, *lines: str) -> None:
    indent = " " * len(label)
    for index, line in enumerate(lines):
        first = indent if index else label
        print(
            textwrap.fill(
                printable(redact(line)), WIDTH, initial_indent=first, subsequent_indent=f"{indent}  "
            )
        )


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%a %Y-%m-%d %H:%M}"
