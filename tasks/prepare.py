from typing import TYPE_CHECKING

from trainshed.problems import Step
from trainshed.records import Dataset, Source
from trainshed.sources.fetch import open_source
from trainshed.sources.locations import redact
from trainshed.sources.settings import WHEREABOUTS, DataSettings
from trainshed.store.keys import Key
from trainshed.tasks.definition import Job, cached_task

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun


def _key(source: Source, data: DataSettings) -> Key:
    return Key(
        settings={"data": data.model_dump(mode="json", exclude=WHEREABOUTS)},
        inputs={"the source's files": source.digest},
        code=[Step(data.problem, "prepare").module],
    )


def _log(run: "TrackedRun", dataset: Dataset, source: Source, data: DataSettings) -> None:
    first = data.locations()["source"][0]
    run.log_dataset(first.file_name, dataset.digest, redact(first.text), dataset.sizes)


@cached_task(_key, log=_log)
def prepare(job: Job, source: Source, data: DataSettings) -> Dataset:
    """Split the examples and decode them into memory-mapped arrays."""
    dataset: Dataset = Step(data.problem, "prepare").load()(open_source(source, data), data, job.out)
    return dataset
