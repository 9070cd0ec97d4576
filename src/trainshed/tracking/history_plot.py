"""Plots the champion's score over time, with promotions, holds and failed runs marked."""

import os
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

from trainshed.store.digests import digest_of, file_digest
from trainshed.store.home import cache_folder
from trainshed.tracking.history import ChampionScore, History

MAX_FAILURES = 100
MAX_LABELS = 25
STYLES: dict[str, dict[str, Any]] = {
    "promoted": {"marker": "^", "color": "tab:green", "s": 80},
    "promoted by hand": {"marker": "^", "color": "tab:purple", "s": 80},
    "degraded": {"marker": "v", "color": "tab:red", "s": 80},
    "held": {"marker": "s", "color": "tab:orange", "s": 45},
    "failed": {"marker": "x", "color": "black", "s": 45},
}
Marks = list[tuple[datetime, str]]  # With a label each.


def history_plot(history: History) -> Path | None:
    """Return a file in the cache. A night that changes nothing in it does not wait for Matplotlib."""
    if not (scores := history.champion_scores()):
        return None
    scores = [each for each in scores if each.metric == scores[-1].metric]
    marks = {
        "held": [
            (each.judgement.health.time, f"v{each.number}")
            for each in history.versions.values()
            if each.judgement and each.held
        ],
        "failed": [(run.started, "") for run in history.runs(MAX_FAILURES, "attributes.status = 'FAILED'")],
    }
    key = digest_of([history.name, repr(scores), repr(marks), file_digest(Path(__file__))])
    file = cache_folder() / "history" / key / "history.png"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        aside = file.with_stem(uuid.uuid4().hex)
        _draw(aside, history.name, scores, marks)
        aside.replace(file)
    os.utime(file.parent)  # `gc` removes what was used least recently.
    return file


def _draw(path: Path, name: str, scores: list[ChampionScore], marks: dict[str, Marks]) -> None:
    # On import, Matplotlib makes its folders. Like a worker's, they belong in the cache.
    os.environ.setdefault("MPLCONFIGDIR", str(cache_folder() / "matplotlib"))
    from matplotlib.dates import ConciseDateFormatter

    from trainshed.pictures import can_draw, picture

    def local(moment: datetime) -> Any:
        return moment.astimezone().replace(tzinfo=None)

    with picture(path, 9, 4) as figure:
        axes, strip = figure.subplots(2, sharex=True, height_ratios=[5, 1])
        axes.set(
            title=f"The champion of {name}" if can_draw(name) else "The champion", ylabel=scores[-1].metric
        )
        # A score stands until the next one, and the last until the last mark.
        end = max([scores[-1].time, *(moment for moments in marks.values() for moment, _ in moments)])
        times, values = [local(each.time) for each in scores], [each.score for each in scores]
        axes.step([*times, local(end)], [*values, values[-1]], ".-", where="post", markevery=slice(-1))
        for event, style in STYLES.items():
            if chosen := [each for each in scores if each.event == event]:
                points = [(local(each.time), each.score) for each in chosen]
                axes.scatter(*zip(*points, strict=True), label=event, zorder=3, **style)
                for each, point in list(zip(chosen, points, strict=True))[-MAX_LABELS:]:
                    axes.annotate(f"v{each.version}", point, (6, 6), textcoords="offset points", size=8)
        for row, (event, moments) in enumerate(marks.items()):
            strip.scatter([local(moment) for moment, _ in moments], [row] * len(moments), **STYLES[event])
            for moment, label in moments[-MAX_LABELS:]:
                strip.annotate(label, (local(moment), row), (6, -3), textcoords="offset points", size=8)
        strip.set(yticks=range(len(marks)), yticklabels=list(marks), ylim=(len(marks) - 0.4, -0.6))
        strip.xaxis.set_major_formatter(ConciseDateFormatter(strip.xaxis.get_major_locator()))
        axes.margins(0.05, 0.15)
        axes.grid(alpha=0.3)
        if axes.collections:
            figure.legend(loc="outside right upper", fontsize=8)
