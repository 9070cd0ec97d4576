"""The `validate` task: compares today's data with the champion's."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.errors import list_some
from trainshed.events import Metrics, Note, emit, warn
from trainshed.formatting import write_table
from trainshed.gate.data_changes import Changes
from trainshed.gate.records import Champion, Validation
from trainshed.gate.settings import RegisterSettings
from trainshed.records import REPORT, Dataset
from trainshed.runtime.task import Job, cached_task
from trainshed.tracking.manifests import example_names, load_manifest

if TYPE_CHECKING:
    from trainshed.gate.drift import ColumnChanges

MAX_NAMES = 10_000  # Of each kind of change. MLflow's UI opens no larger table.


def _is_comparable(dataset: Dataset, champion: Champion) -> bool:
    return bool(champion.version and dataset.manifest_digest != champion.manifest_digest)


def _key(dataset: Dataset, champion: Champion, settings: RegisterSettings) -> Key:
    # All runs with nothing to compare share one key, so the night after a promotion is still fully cached.
    compared = [dataset.entry, asdict(champion)] if _is_comparable(dataset, champion) else None
    return Key(
        settings={
            "register": settings.model_dump(include={"max_removed", "max_relabelled", "max_scale_change"})
        },
        inputs={"the data or the champion": digest_of(compared)},
        code=["trainshed.gate.drift"],
    )


@cached_task(_key)
def validate(job: Job, dataset: Dataset, champion: Champion, settings: RegisterSettings) -> Validation:
    """Compare today's examples with the champion's: what was added, removed or relabelled, and drift."""
    from trainshed.gate.drift import ColumnChanges  # A dry run does not wait for pandas.

    registry = job.run.registry(settings.name)
    if not _is_comparable(dataset, champion) or not (before := load_manifest(registry, champion.version)):
        return Validation()
    changes = Changes(before, Manifest.read(dataset.folder / MANIFEST))
    total, by_class = changes.total(), changes.by_class()
    emit(Note(f"against the data of version {champion.version}, the champion: {total.describe()}"))
    emit(Metrics({f"{kind}_examples": count for kind, count in total.model_dump().items()}))
    columns = ColumnChanges(changes, dataset)
    if reasons := columns.reasons_to_hold(settings):
        warn(f"Against the data of version {champion.version}, {list_some(reasons, separator='; ')}.")
    if by_class:
        rows = [{"class": name, **changed.model_dump()} for name, changed in by_class.items()]
        write_table(job.out / REPORT, "changes_by_class", rows)
    names = example_names(changes.removed, registry, registry.version(champion.version))
    if named := _changed_examples(changes, names):
        write_table(job.out / REPORT, "changes", named)
    return Validation(**total.model_dump(), by_class=by_class, drift=_report_drift(columns, job.out / REPORT))


def _report_drift(columns: "ColumnChanges", report: Path) -> dict[str, float]:
    if not (drifts := columns.drift()):
        return {}
    rows = [
        {"column": each.column, "psi": round(each.psi, 4), "drifted": each.is_significant} for each in drifts
    ]
    write_table(report, "drift", rows)
    columns.plot(drifts, report / "drift.png")
    drifted = {each.column: round(each.psi, 4) for each in drifts if each.is_significant}
    emit(Metrics({"drifted_columns": len(drifted)}))
    if drifted:
        emit(Note(f"the new rows have drifted in {list_some(drifted, 10)}; see validate/drift.png"))
    return drifted


def _changed_examples(changes: Changes, old_names: dict[str, str]) -> list[dict[str, Any]]:
    names = old_names | {row.digest: row.name for row in changes.today.rows if changes.is_new(row)}
    kinds = {"relabelled": changes.relabelled, "removed": changes.removed, "added": changes.added}
    table = []
    for kind, rows in kinds.items():
        for row in sorted(rows, key=lambda row: names.get(row.digest, ""))[:MAX_NAMES]:
            table.append({"change": kind, "name": names.get(row.digest) or row.digest, "split": row.split})
            if changes.today.classes:  # Other targets are digests.
                table[-1]["old class"] = changes.old_targets.get(row.digest, "")
                table[-1]["class"] = changes.targets.get(row.digest, "")
    return table
