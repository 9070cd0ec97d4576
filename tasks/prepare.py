"""The `prepare` task: splits and decodes the data, and writes its manifest."""

from typing import TYPE_CHECKING, cast

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.data.manifest import MANIFEST, Manifest, rows_digest
from trainshed.data.settings import LIMIT_KEYS, LOCATION_KEYS, DataSettings, Role
from trainshed.data.sources.fetch import Files, check_unchanged, empty_folders, open_source
from trainshed.errors import InputError, RunError
from trainshed.problems.interface import Step
from trainshed.records import Dataset, Pretrained, Source
from trainshed.runtime.task import Job, cached_task, earlier_results
from trainshed.weights.pretrained import fetch_pretrained

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun


def _key(source: Source, data: DataSettings, pretrained: Pretrained | None = None) -> Key:
    return Key(
        settings={"data": data.model_dump(mode="json", exclude=LOCATION_KEYS | LIMIT_KEYS)},
        inputs={
            "the source's files": source.digest,
            "the source's empty folders": digest_of(empty_folders(source)),
        }
        | ({"model.pretrained": pretrained.digest} if pretrained else {}),
        code=[Step(data.problem, "prepare").module],
    )


def _log(run: "TrackedRun", dataset: Dataset, data: DataSettings, **_: object) -> None:
    first = data.locations()["source"][0]
    run.log_dataset(first.file_name, dataset.digest, first.shown, dataset.sizes)


@cached_task(_key, log=_log)
def prepare(job: Job, source: Source, data: DataSettings, pretrained: Pretrained | None = None) -> Dataset:
    """Split the examples and decode them into memory-mapped arrays."""
    files = open_source(source, data)
    try:
        dataset = _prepare(job, files, data, pretrained)
    except (InputError, RunError, OSError):
        check_unchanged(files, data)  # A file that has gone, or is half written, is then the cause.
        raise
    check_unchanged(files, data)
    if not (job.out / MANIFEST).exists():
        return dataset
    manifest = Manifest.read(job.out / MANIFEST)
    return dataset.model_copy(
        update={
            "manifest_digest": rows_digest(manifest.rows),
            "test_digest": rows_digest(manifest.used_in("test")),
            "copies": sum(bool(row.copy_of) for row in manifest.rows),
        }
    )


def _prepare(
    job: Job, files: dict[Role, Files], data: DataSettings, pretrained: Pretrained | None
) -> Dataset:
    step = Step(data.problem, "prepare")
    if pretrained is None:
        more = {"earlier": earlier_results(job)} if data.reuses_earlier_results else {}
        return cast(Dataset, step.load()(files, data, job.out, **more))
    fetch_pretrained(pretrained)
    # On a worker, because a checkpoint's own preprocessing loads its framework.
    return cast(
        Dataset,
        job.workers.any().call(step.function, files=files, data=data, out=job.out, pretrained=pretrained),
    )
