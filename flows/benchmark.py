from trainshed.benchmarking.points import list_points
from trainshed.config.loading import load_config
from trainshed.config.schema import Config
from trainshed.flows.definition import recipe_flow
from trainshed.summary import Summary
from trainshed.tasks.context import context
from trainshed.tasks.definition import Part, child_run
from trainshed.tasks.download import download
from trainshed.tasks.embed import training_rows
from trainshed.tasks.measure import measure
from trainshed.tasks.pinning import with_pinned_start
from trainshed.tasks.prepare import prepare
from trainshed.tasks.report import report
from trainshed.tasks.tracked_run import tracked_run


def benchmark_steps(config: Config) -> None:
    """Apart from the flow, so that `--dry-run` goes the same way with no server."""
    assert config.benchmark
    points = list_points(config.strategy, config.benchmark)
    start = with_pinned_start(config.model)
    dataset = prepare(download(config.data), config.data)
    most = context(points[0].strategy, None, config.train.precision)
    rows = training_rows(dataset, most, start)
    timings = []
    for point in points:
        with child_run(Part(point.name)):
            timings.append(measure(rows, most, point, start, config.train, config.benchmark, config.seed))
    report(points, timings)


@recipe_flow("benchmark")
def benchmark_flow(
    recipe: str, overrides: list[str] | None = None, refresh: bool = False, config_dir: str | None = None
) -> Summary:
    """Time training on one device and on more, and say what the others buy.

    Args:
        recipe: The recipe's name, without `benchmark/`.
        overrides: Settings to change, such as `["strategy.devices=2"]`.
        refresh: Run every task again, and so measure again.
        config_dir: A folder of your own recipes and config groups.
    """
    config = load_config(f"benchmark/{recipe}", overrides, config_dir)
    with tracked_run(config, refresh) as summary:
        benchmark_steps(config)
    return summary
