"""`trainshed audit`: lists the examples whose labels are most likely wrong."""

import json
import shlex
import sys
import tempfile
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.cache.home import home
from trainshed.cache.locks import leasing
from trainshed.cli.cached_data import find_data, find_run
from trainshed.cli.predict import select_gpu
from trainshed.cli.printing import print_rows
from trainshed.deployments.servers import configure_environment
from trainshed.engines.settings import ONEDNN
from trainshed.errors import InputError, RunError
from trainshed.formatting import printable
from trainshed.gate.names import file_stem
from trainshed.problems.classification.audit import Audit
from trainshed.problems.packaging import EVALUATION
from trainshed.runtime.display import sanitize, showing_progress
from trainshed.tracking.versions import Version
from trainshed.workers.group import temporary_workers
from trainshed.workers.hardware import has_nvidia_driver

if TYPE_CHECKING:
    from trainshed.tracking.registry import Registry


def audit_command(options: Namespace) -> None:
    configure_environment()
    from trainshed.tracking.history import History  # Imports MLflow, which reads the environment.
    from trainshed.tracking.registry import find_registered

    registry, number = find_registered(options.model)
    number = registry.tested_version(number)  # A refit has learnt every label, the wrong ones too.
    name, sheet = f"{registry.name}/{number}", home() / "audits" / f"{file_stem(registry.name, number)}.png"
    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch, leasing() as lease, showing_progress():
        model = registry.fetch(number, Path(scratch))
        if not model.problem or model.metadata.get("task", model.hooks.setting("TASK")) != "classification":
            kind = f"is a model of {model.problem}" if model.problem else "was not made by trainshed"
            raise InputError(
                f"{name} {kind}. `trainshed audit` checks only a classifier's labels, one for each example."
            )
        version = registry.version(number)
        if not (found := find_data(registry, version, lease)):
            raise RunError(
                f"The cache no longer holds the data of {name}. To restore it, repeat "
                f"`{_training_command(registry, version)}` with the other overrides that it had "
                f"(see config.yaml in MLflow's run {version.run_id}). "
                "If that registers a new version, audit the new one."
            )
        dataset, features = found
        sheet.parent.mkdir(mode=0o700, exist_ok=True)
        sheet.unlink(missing_ok=True)
        with temporary_workers("audit", ONEDNN | model.hooks.setting("TUNING")) as workers:
            if has_nvidia_driver():
                select_gpu(workers, model)
            audit: Audit = workers.any().call(
                f"{EVALUATION}:audit",
                problem=model.hooks,
                folder=model.folder,
                dataset=dataset,
                features=features,
                sheet=sheet,
            )
    history = History(registry)
    last = history.versions.get(history.last_version() or number)
    if last and last.data_digest != history.versions[number].data_digest:
        note = f"The last run had other data. To check that, audit {registry.name}/{last.number}."
        audit = replace(audit, notes=[*audit.notes, note])
    _print_audit(audit, name, sheet, options.json)


def _print_audit(audit: Audit, name: str, sheet: Path, as_json: bool) -> None:
    if as_json:
        for finding in audit.findings:
            print(json.dumps(asdict(finding)))
    elif audit.findings:
        rows = [
            (f"{row.score:.3f}", row.split, row.label, row.suggested, row.input) for row in audit.findings
        ]
        print_rows([("score", "split", "label", "suggested", "input"), *rows])
        print()
    count = f"{len(audit.findings):,}" if audit.findings else "None"
    lines = [f"{count} of the {audit.examples:,} labels checked for {name} look wrong.", *audit.notes]
    if sheet.exists():
        lines.append(f"Contact sheet: {sanitize(str(sheet))}")
    print(*map(printable, lines), sep="\n", file=sys.stderr if as_json else sys.stdout)


def _training_command(registry: "Registry", version: Version) -> str:
    run = find_run(registry, version.run_id)
    recipe = run.data.tags.get("mlflow.source.name", "RECIPE") if run else "RECIPE"
    overrides = [f"data.source={version.source or 'SOURCE'}", f"register.name={registry.name}"]
    return shlex.join(["trainshed", "run", recipe, *overrides])
