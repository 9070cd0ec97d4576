"""The `report` task: compares a benchmark's points, and writes the report."""

from typing import TYPE_CHECKING

from trainshed.benchmark.figures import Scaling, compare, scaling_verdict
from trainshed.benchmark.points import Point, Timing
from trainshed.benchmark.report import as_markdown
from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.events import Metrics
from trainshed.formatting import write_table
from trainshed.records import REPORT
from trainshed.runtime.task import Job, cached_task

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

PLOT = "trainshed.benchmark.plot"


def _key(points: list[Point], timings: list[Timing]) -> Key:
    figures = [[point.name for point in points], [timing.model_dump() for timing in timings]]
    return Key(inputs={"the timings": digest_of(figures)}, code=[PLOT, scaling_verdict.__module__])


def _log(run: "TrackedRun", comparison: Scaling, **_: object) -> None:
    from prefect.artifacts import create_markdown_artifact

    create_markdown_artifact(as_markdown(comparison.points, comparison.verdict), key="benchmark")
    run.describe(" ".join(comparison.verdict.splitlines()), heading="Verdict")
    for point in comparison.points:
        against_one = Metrics({"speedup": point.speedup, "efficiency": point.efficiency})
        run.children[point.name].log_metrics([against_one])


@cached_task(_key, log=_log)
def report(job: Job, points: list[Point], timings: list[Timing]) -> Scaling:
    """Compare each point with one device, plot the scaling, and say what limits it."""
    figures = compare(points, timings)
    verdict = scaling_verdict(figures)
    folder = job.out / REPORT
    write_table(
        folder, "points", [point.model_dump(exclude={"cached", "mlflow_run_id"}) for point in figures]
    )
    (folder / "report.md").write_text(as_markdown(figures, verdict), "utf-8")
    job.workers.any().call(f"{PLOT}:plot_scaling", points=figures, path=folder / "scaling.png")
    return Scaling(points=figures, verdict=verdict)
