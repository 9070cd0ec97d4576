"""The history of one model name, for `trainshed status` and a run's plot: its runs, scores and holds."""

import functools
import itertools
import os
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from pydantic import BaseModel, ValidationError

from trainshed.cache.digests import digest_of, file_digest
from trainshed.cache.home import cache_folder
from trainshed.gate.records import Health
from trainshed.tracking.client import all_pages
from trainshed.tracking.registry import Registry
from trainshed.tracking.run import RECORD_TAG, Outcome, outcome_of_verdict
from trainshed.tracking.versions import Version

FLOW_RUNS = "tags.`trainshed.format` != '' and tags.`mlflow.parentRunId` IS NULL"
PAGE_SIZE = 50
UNFINISHED = {"FAILED": "failed", "KILLED": "killed", "RUNNING": "running"}

MAX_FAILURES = 100
MAX_LABELS = 25
STYLES: dict[str, dict[str, Any]] = {
    "promoted": {"marker": "^", "color": "tab:green", "s": 80},
    "promoted by hand": {"marker": "^", "color": "tab:purple", "s": 80},
    "degraded": {"marker": "v", "color": "tab:red", "s": 80},
    "held": {"marker": "s", "color": "tab:orange", "s": 45},
    "failed": {"marker": "x", "color": "black", "s": 45},
}
Markers = list[tuple[datetime, str]]  # Moments on the plot's lower strip, each with a label.


class PastRun(Outcome):
    started: datetime
    recipe: str
    error: str | None = None
    mlflow_run_id: str | None = None
    prefect_flow_run_id: str | None = None


class ChampionScore(BaseModel):
    time: datetime
    version: int
    metric: str
    score: float
    examples: int  # 0 where that is unknown.
    event: str  # "promoted", "promoted by hand", "scored" or "degraded".


class History:
    def __init__(self, registry: Registry) -> None:
        self.name, self._client = registry.name, registry.client
        self.versions = {version.number: version for version in registry.versions()}
        # A name whose runs have all failed is not registered, and has no aliases to ask for.
        self.champion = self.versions.get(registry.champion() or 0) if self.versions else None

    def runs(self, limit: int, condition: str = "") -> list[PastRun]:
        """Return the name's runs from every recipe, the latest first."""
        named = f"params.`register.name` = '{self.name}'"
        found = _flow_runs(self._client, " and ".join(filter(None, [named, condition])))
        return [self._read(run) for run in itertools.islice(found, limit)]

    def champion_scores(self) -> list[ChampionScore]:
        """Return each version's scores from while it was the champion, oldest first."""
        scores = []
        for version in self.versions.values():
            own = version.basis.health if version.basis else None
            healths = [each for each in version.score_history if each.score is not None]
            events = [(each.time, each, _event(each, own)) for each in healths if each != own or version.won]
            if version.promoted_by_hand and healths:
                moment = _promoted_by_hand_at(version)
                known = [each for each in healths if each.time <= moment] or healths[:1]
                events.append((moment, known[-1], "promoted by hand"))
            for moment, health, event in events:
                figures = health.model_dump(include={"metric", "score", "examples"})
                scores.append(ChampionScore(time=moment, version=version.number, event=event, **figures))
        return sorted(scores, key=lambda score: score.time)

    def is_degraded(self) -> bool:
        return bool(self.champion and (last := self.champion.last_health) and last.degraded)

    def reasons_held(self, number: int) -> list[str]:
        """Return why a version is held, unless a person has chosen a champion since."""
        basis = self.versions[number].basis if number in self.versions else None
        if basis is None or basis.champion != (self.champion and self.champion.number):
            return []
        choices = [_promoted_by_hand_at(each) for each in self.versions.values() if each.promoted_by_hand]
        return [] if any(moment > basis.health.time for moment in choices) else basis.held

    def last_version(self) -> int | None:
        """Return the version that the last run arrived at. It is an earlier one if the data went back."""
        arrived = [run.version for run in self.runs(1, "tags.model != ''")]
        return arrived[0] if arrived else max(self.versions, default=None)

    def waiting_version(self) -> int | None:
        """Return the last run's version, if it is held."""
        number = self.last_version()
        return number if number and self.reasons_held(number) else None

    def _read(self, run: Any) -> PastRun:
        tags = run.data.tags
        try:
            outcome = Outcome.model_validate_json(tags.get(RECORD_TAG, ""))
        except ValidationError:
            outcome = self._infer_outcome(run)
        return PastRun(
            **dict(outcome),
            started=datetime.fromtimestamp(run.info.start_time / 1000, UTC),
            recipe=tags.get("mlflow.source.name", ""),
            error=tags.get("error"),
            mlflow_run_id=run.info.run_id,
            prefect_flow_run_id=tags.get("prefect.flow_run_id"),
        )

    def _infer_outcome(self, run: Any) -> Outcome:
        """Infer the outcome of a run that has none: it is still running, was killed, or is from 0.1.0."""
        tags = run.data.tags
        ran = [key.removeprefix("task.") for key in tags if key.startswith("task.") and tags[key] == "ran"]
        number = int(tags["model"].rpartition("/")[2]) if "model" in tags else None
        version = self.versions.get(number or 0)
        if run.info.status in UNFINISHED:
            outcome = UNFINISHED[run.info.status]
        elif version and version.run_id == run.info.run_id:
            outcome = outcome_of_verdict(version.verdict or "", is_held=False)
        else:
            outcome = "no new version" if ran else "nothing to do"
        return Outcome(outcome=outcome, version=number, reasons=dict.fromkeys(ran, ""))


def names_of_unfinished_runs(client: MlflowClient) -> set[str]:
    """Return the model names of failed, killed and running runs, which may have no version yet."""
    runs = _flow_runs(client, "params.`register.name` != '' and attributes.status != 'FINISHED'")
    return {run.data.params["register.name"] for run in runs}


def history_plot(history: History) -> Path | None:
    """Plot the champion's scores, and return the file. It is cached, since Matplotlib is slow to import."""
    if not (scores := history.champion_scores()):
        return None
    scores = [each for each in scores if each.metric == scores[-1].metric]
    markers = {
        "held": [
            (each.basis.health.time, f"v{each.number}")
            for each in history.versions.values()
            if each.basis and each.held
        ],
        "failed": [(run.started, "") for run in history.runs(MAX_FAILURES, "attributes.status = 'FAILED'")],
    }
    key = digest_of([history.name, repr(scores), repr(markers), file_digest(Path(__file__))])
    file = cache_folder() / "history" / key / "history.png"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        temporary = file.with_stem(uuid.uuid4().hex)
        _plot(temporary, history.name, scores, markers)
        temporary.replace(file)
    os.utime(file.parent)  # `gc` removes what was used least recently.
    return file


def _flow_runs(client: MlflowClient, condition: str) -> Iterator[Any]:
    experiments = [each.experiment_id for each in all_pages(client.search_experiments)]
    search = functools.partial(client.search_runs, experiments, max_results=PAGE_SIZE)
    return all_pages(search, f"{FLOW_RUNS} and {condition}")


def _event(health: Health, own: Health | None) -> str:
    # The score behind a verdict has no reference. An older one is kept only if it won.
    if own and health.reference is None and health.time <= own.time:
        return "promoted"
    return "degraded" if health.degraded else "scored"


def _promoted_by_hand_at(version: Version) -> datetime:
    # The tag has whole seconds, and a person acts after the run that ended in the same one.
    return datetime.fromisoformat(str(version.promoted_by_hand)).replace(microsecond=999_999)


def _plot(path: Path, name: str, scores: list[ChampionScore], markers: dict[str, Markers]) -> None:
    # On import, Matplotlib makes its folders. Like a worker's, they belong in the cache.
    os.environ.setdefault("MPLCONFIGDIR", str(cache_folder() / "matplotlib"))
    from matplotlib.dates import ConciseDateFormatter

    from trainshed.plotting import can_render, saving_figure

    def local(moment: datetime) -> Any:
        return moment.astimezone().replace(tzinfo=None)

    with saving_figure(path, 9, 4) as figure:
        axes, strip = figure.subplots(2, sharex=True, height_ratios=[5, 1])
        axes.set(
            title=f"The champion of {name}" if can_render(name) else "The champion", ylabel=scores[-1].metric
        )
        # A score stands until the next one, and the last until the last marker.
        end = max([scores[-1].time, *(moment for moments in markers.values() for moment, _ in moments)])
        times, values = [local(each.time) for each in scores], [each.score for each in scores]
        axes.step([*times, local(end)], [*values, values[-1]], ".-", where="post", markevery=slice(-1))
        for event, style in STYLES.items():
            if chosen := [each for each in scores if each.event == event]:
                points = [(local(each.time), each.score) for each in chosen]
                axes.scatter(*zip(*points, strict=True), label=event, zorder=3, **style)
                for each, point in list(zip(chosen, points, strict=True))[-MAX_LABELS:]:
                    axes.annotate(f"v{each.version}", point, (6, 6), textcoords="offset points", size=8)
        for row, (event, moments) in enumerate(markers.items()):
            strip.scatter([local(moment) for moment, _ in moments], [row] * len(moments), **STYLES[event])
            for moment, label in moments[-MAX_LABELS:]:
                strip.annotate(label, (local(moment), row), (6, -3), textcoords="offset points", size=8)
        strip.set(yticks=range(len(markers)), yticklabels=list(markers), ylim=(len(markers) - 0.4, -0.6))
        strip.xaxis.set_major_formatter(ConciseDateFormatter(strip.xaxis.get_major_locator()))
        axes.margins(0.05, 0.15)
        axes.grid(alpha=0.3)
        if axes.collections:
            figure.legend(loc="outside right upper", fontsize=8)
