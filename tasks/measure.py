"""The `measure` task: times training at one point of a benchmark."""

from typing import TYPE_CHECKING

from trainshed.benchmark.figures import combine_timings, point_metrics
from trainshed.benchmark.points import STEPS_MODULES, BenchmarkSettings, Point, Timing, plan_workload
from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.cache.locks import waiting_for
from trainshed.engines.settings import TrainSettings
from trainshed.events import Metrics, Note, emit
from trainshed.problems.problem import Problem
from trainshed.records import Dataset, Devices
from trainshed.runtime.task import Job, cached_task
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import fetch_pretrained
from trainshed.workers.calls import Reference
from trainshed.workers.hardware import speed_digest

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

TIMER = "trainshed.benchmark.timing"


def _module(dataset: Dataset, model: ModelSettings) -> str:
    return Problem.of(dataset, model).module("objective")


def _key(
    dataset: Dataset,
    all_devices: Devices,
    point: Point,
    model: ModelSettings,
    train: TrainSettings,
    benchmark: BenchmarkSettings,
    seed: int,
) -> Key:
    work = plan_workload(point, all_devices, train, benchmark)
    train_settings = work.train.for_cache_key()
    del train_settings["epochs"], train_settings["patience"]
    # Two GPUs of one kind may sit on different links, so here their numbers count.
    devices = work.devices.model_dump(exclude={"entry", "machines", "timeout_seconds", "batch_per_replica"})
    hardware = [speed_digest(), *(machine.speed for machine in work.devices.machines[1:])]
    return Key(
        settings={
            "seed": seed,
            "model": model.to_config(),
            "train": train_settings,
            "devices": devices,
            "benchmark": {
                name: getattr(work, name) for name in ("steps", "warmup_steps", "repeats", "held_out")
            },
        },
        inputs={"the training data": dataset.fit_digest, "the hardware": digest_of(hardware)}
        | ({"model.pretrained": model.pretrained.digest} if model.pretrained else {}),
        code=[
            TIMER,
            combine_timings.__module__,
            STEPS_MODULES[model.framework],
            _module(dataset, model),
            model.module,
        ],
        code_folders=model.folders,
    )


def _log(run: "TrackedRun", timing: Timing, point: Point, **_: object) -> None:
    names = {"strategy", "devices", "kind", "simulated", "hardware", "batch_size", "steps"}
    run.log_params(timing.model_dump(include=names) | {"fixed_batch": point.batch or "either"})


@cached_task(_key, log=_log)
def measure(
    job: Job,
    dataset: Dataset,
    all_devices: Devices,
    point: Point,
    model: ModelSettings,
    train: TrainSettings,
    benchmark: BenchmarkSettings,
    seed: int,
) -> Timing:
    """Time training steps on one layout of devices, in processes that have trained nothing before."""
    work = plan_workload(point, all_devices, train, benchmark)
    emit(Note(f"{work.steps:,} timed steps of {work.train.batch_size:,} examples"))
    if model.pretrained:
        fetch_pretrained(model.pretrained)
    if model.is_frozen:
        job.workers.close()  # The worker that has embedded would count that in its peak memory.
    with waiting_for("benchmark", "waiting for another benchmark, which would spoil this one's times"):
        group = job.workers.on(work.devices)
        timings = group.call_each(
            f"{TIMER}:time_steps",
            hook=Reference(f"{_module(dataset, model)}:objective"),
            dataset=dataset,
            model=model,
            seed=seed,
            **vars(work),
        )
        group.close()  # A process's peak memory never comes down again.
    timing = combine_timings(timings)
    emit(Metrics(point_metrics(timing)))
    return timing
