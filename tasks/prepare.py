"""The `prepare` task: splits and decodes the data, and writes its manifest."""

from typing import TYPE_CHECKING, Any

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.data.manifest import MANIFEST, read_rows, rows_digest, rows_used_in
from trainshed.data.settings import LIMIT_KEYS, LOCATION_KEYS, DataSettings, Role
from trainshed.data.sources.fetch import Files, check_unchanged, empty_folders, open_source
from trainshed.errors import InputError, RunError
from trainshed.problems.preparing import prepare_data
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Pretrained, Source
from trainshed.runtime.task import Job, cached_task, earlier_results
from trainshed.weights.pretrained import fetch_pretrained

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun


def _own_modules(problem: Problem) -> list[str]:
    return list(map(problem.module, filter(problem.has, ("read", "features", "prepare"))))


def _user_modules(problem: Problem) -> list[str]:
    return [] if problem.is_packaged else _own_modules(problem)


def _key(problem: Problem, source: Source, data: DataSettings, pretrained: Pretrained | None = None) -> Key:
    # What a user's `read` returns may hold the paths of the source's files.
    roots = (
        [str(files.root) for files in open_source(source, data).values()] if _user_modules(problem) else []
    )
    return Key(
        settings={"data": data.model_dump(mode="json", exclude=LOCATION_KEYS | LIMIT_KEYS)},
        inputs={
            "the source's files": source.digest,
            "the source's empty folders": digest_of(empty_folders(source)),
        }
        | ({"the source's place": digest_of(roots)} if roots else {})
        | ({"model.pretrained": pretrained.digest} if pretrained else {}),
        code=[problem.module("prepare"), *_own_modules(problem)],
        code_folders=problem.folders,
    )


def _log(run: "TrackedRun", dataset: Dataset, data: DataSettings, **_: object) -> None:
    first = data.locations()["source"][0]
    run.log_dataset(first.file_name, dataset.digest, first.shown, dataset.sizes)


@cached_task(_key, log=_log)
def prepare(
    job: Job, problem: Problem, source: Source, data: DataSettings, pretrained: Pretrained | None = None
) -> Dataset:
    """Split the examples and store them in the form that training reads."""
    files = open_source(source, data)
    try:
        dataset = _prepare(job, problem, files, data, pretrained)
    except (InputError, RunError, OSError):
        check_unchanged(files, data)  # A file that has gone, or is half written, is then the cause.
        raise
    check_unchanged(files, data)
    manifest = job.out / MANIFEST
    return dataset.model_copy(
        update={
            "manifest_digest": rows_digest(read_rows(manifest)),
            "test_digest": rows_digest(rows_used_in(manifest, "test")),
            "copies": sum(bool(row.copy_of) for row in read_rows(manifest)),
        }
    )


def _prepare(
    job: Job, problem: Problem, files: dict[Role, Files], data: DataSettings, pretrained: Pretrained | None
) -> Dataset:
    arguments: dict[str, Any] = {"files": files, "data": data, "out": job.out}
    if data.reuses_earlier_results:
        arguments["earlier"] = earlier_results(job)
    if pretrained:
        fetch_pretrained(pretrained)
        arguments["pretrained"] = pretrained
    if not pretrained and not _user_modules(problem):
        return prepare_data(problem, **arguments)
    # On a worker, because a checkpoint's own preprocessing loads its framework, and so may a user's module.
    dataset: Dataset = job.workers.any().call(
        f"{prepare_data.__module__}:prepare_data", problem=problem, **arguments
    )
    if not pretrained:
        job.workers.close()  # Their code may have started the framework, on any devices.
    return dataset
