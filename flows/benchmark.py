"""The benchmark flow: measure training speed on each layout of devices, and report how it scales."""

from trainshed.benchmark.points import list_points
from trainshed.config.schema import Config
from trainshed.runtime.resolution import resolve_parallelism, resolve_pretrained
from trainshed.runtime.task import ChildRun, child_run
from trainshed.tasks.context import context
from trainshed.tasks.download import download
from trainshed.tasks.embed import training_data
from trainshed.tasks.measure import measure
from trainshed.tasks.prepare import prepare
from trainshed.tasks.report import report


def benchmark_flow(config: Config) -> None:
    """Time training on one device and on more, and report the speedup."""
    assert config.benchmark
    model_settings = resolve_pretrained(config.model, config.data)
    parallelism = resolve_parallelism(config, model_settings)
    assert parallelism
    points = list_points(parallelism, config.benchmark)
    dataset = prepare(config.problem, download(config.data), config.data)
    # The first point has the most devices, and the others use some of them.
    devices = context(points[0].strategy, None, config.train.precision)
    rows = training_data(dataset, devices, model_settings)
    timings = []
    for point in points:
        with child_run(ChildRun(point.name)):
            timings.append(
                measure(rows, devices, point, model_settings, config.train, config.benchmark, config.seed)
            )
    report(points, timings)
