"""Runs the gate for the `register` task: scores the champion, compares a version with it, and moves aliases.

The rules on scores and data are in gate/. These need the registry or a worker, so they are here:

- A version is held if it fails to load and answer in a new process, or cannot be compared with the champion.
- Whether its data is newer than the champion's follows from the earlier versions.
- A verdict stands until the champion, the data or a hold's thresholds change.
- A champion that is a refit has seen the test rows, so the version that it refits is compared in its place.
- No run undoes a promotion by hand, not even by repeating the training that was overruled.
"""

import functools
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.data.settings import DataSettings
from trainshed.engines.planning import plan_plain
from trainshed.errors import Outage, RunError
from trainshed.events import Metrics, Note, emit, warn
from trainshed.gate.data_changes import Changes
from trainshed.gate.records import (
    Comparison,
    Health,
    NoComparison,
    Verdict,
    VerdictBasis,
    describe_comparison,
)
from trainshed.gate.regressions import ChampionFacts
from trainshed.gate.rules import decide_against, decide_first, with_holds
from trainshed.gate.settings import HoldSettings, RegisterSettings
from trainshed.problems.problem import Problem
from trainshed.problems.registered import RegisteredModel
from trainshed.records import Dataset, Devices, Scores, Source
from trainshed.runtime.overruling import first_with_same_training, is_overruled
from trainshed.runtime.task import Job
from trainshed.tracking.manifests import load_manifest, store_manifest
from trainshed.tracking.versions import DIGEST_TAG, MAX_DATASET_DIGEST_LENGTH, SOURCE_DIGEST_TAG, Version
from trainshed.workers.calls import LostWorker

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from trainshed.tracking.registry import Registry


@dataclass
class Gate:
    """One run's pass through the gate, with today's data and the new model's scores."""

    job: Job
    registry: "Registry"
    problem: Problem
    scores: Scores
    dataset: Dataset
    source: Source
    devices: Devices
    data: DataSettings
    settings: RegisterSettings
    scratch: Path
    _fetched: dict[int, RegisteredModel] = field(default_factory=dict)
    _changes: dict[int, Changes | None] = field(default_factory=dict)

    def decide(self, number: int) -> Verdict | None:
        """Give the version a verdict and apply it. Return None if its last verdict still stands."""
        while True:
            champion, version = self.registry.champion(), self.registry.version(number)
            if champion:
                self._score_champion(champion)
            if not needs_verdict(self.registry, version, self.dataset, self.settings):
                return None
            verdict = self._verdict_on(number, champion)
            store_manifest(self.registry, number, self.dataset, self.job.run.id)
            if self.registry.apply_verdict(version, verdict, self._basis(verdict, champion)):
                _announce(self.registry.name, number, verdict, champion)
                return verdict
            emit(Note("the champion was replaced in the meantime"))

    def _score_champion(self, champion: int) -> None:
        """Add today's test set to the champion's score history."""
        version, metric = self.registry.version(champion), str(self.settings.metric)
        if version.is_scored_on(self.dataset, metric):
            return
        reference, examples = version.reference_score(metric)
        health = Health(
            data=self.dataset.test_identity, metric=metric, reference=reference, reference_examples=examples
        )
        try:
            if not self._why_incomparable(champion):
                health = self._on_worker("check_champion", champion, champion, unscored=health)
        except (LostWorker, Outage):
            raise
        except RunError as error:  # A broken champion must not keep the run from registering.
            warn(f"The champion, version {champion}, could not be scored. {error}")
        self.registry.record_health(champion, health)
        if health.degraded:
            from trainshed.runtime.prefect_runs import announce_degradation  # A dry run loads no Prefect.

            announce_degradation(self.registry.name, champion, health)

    def _verdict_on(self, version: int, champion: int | None) -> Verdict:
        """Apply the rules, and smoke-test a version that is about to be promoted."""
        if champion == version:  # A run was killed between the alias and the verdict.
            return Verdict(None, "champion: it held the alias before it had a verdict")
        smoke_test = functools.cache(lambda: _smoke_test(self.job, self._fetch(version), self.dataset))
        try:
            verdict = (
                self._compare(version, champion) if champion else decide_first(self.scores, self.settings)
            )
        except RunError as error:
            if isinstance(error, LostWorker | Outage) or not smoke_test():
                raise type(error)(  # A dead worker is still retried.
                    f"{self.registry.name}/{version} is registered, but could not be compared with the "
                    f"champion, version {champion}, which stays. The next run tries again, and "
                    f"`trainshed promote` overrides.\n{error}"
                ) from None
            verdict = Verdict("champion", "")  # The version itself is broken, so it is held below.
        return with_holds(verdict, smoke_test(), champion) if verdict.alias == "champion" else verdict

    def _compare(self, version: int, champion: int) -> Verdict:
        from trainshed.gate.drift import ColumnChanges  # A dry run does not wait for pandas.

        if overruled := self._overruled_duplicate(version, champion):
            reason = f"it was promoted by hand, and this one repeats the training of version {overruled}"
            return decide_against(champion, NoComparison(reason), False, self.scores, self.settings)
        emit(Note(f"comparing version {version} with the champion, version {champion}"))
        comparison: Comparison | NoComparison
        rival = self.registry.tested_version(champion)
        if incomparable := self._why_incomparable(champion):
            comparison, held, is_newer = NoComparison(incomparable), [], False
        else:
            challenger = self._fetch(version).folder
            comparison, held = self._on_worker(
                "compare_versions", champion, rival, challenger=challenger, champion_version=rival
            )
            if changes := self._changes_since(champion):
                held = [*ColumnChanges(changes, self.dataset).reasons_to_hold(self.settings), *held]
            is_newer = self._has_newer_data(version, rival)
        if isinstance(comparison, NoComparison):
            held.append(f"it cannot be compared with the champion, since {comparison.reason}")
        is_repackaged = self._has_champions_weights(version, rival)
        verdict = decide_against(champion, comparison, is_newer, self.scores, self.settings, is_repackaged)
        return with_holds(verdict, held, champion)

    def _why_incomparable(self, champion: int) -> str | None:
        """Say why the champion cannot be scored on today's test set at all, or return None."""
        model, ours = self._fetch(champion), self.dataset.problem
        # Any model of a table can be compared with another, whichever module made it.
        if model.problem == ours or (model.problem and self.dataset.task and "target" in model.metadata):
            return None
        kind = f"is for {model.problem}" if model.problem else "was not made by trainshed"
        return f"it {kind}, and this version is for {ours}"

    def _on_worker(self, function: str, champion: int, scored: int, **arguments: Any) -> Any:
        """Call a function of gate/comparison.py. `scored` is the champion, or the version that it refits."""
        changes, devices = self._changes_since(champion), self.devices.for_one_worker()
        if self._fetch(champion).framework not in (None, devices.framework):
            devices = plan_plain()  # A new process, since the two frameworks' CUDA libraries must not meet.
        health = self.registry.version(champion).last_health
        return self.job.workers.on(devices).call(
            f"trainshed.gate.comparison:{function}",
            champion=self._fetch(scored).folder,
            facts=ChampionFacts.of(changes, health),
            settings=self.settings,
            problem=self.problem,
            dataset=self.dataset,
            source=self.source,
            data=self.data,
            devices=devices,
            **arguments,
        )

    def _fetch(self, version: int) -> RegisteredModel:
        if version not in self._fetched:
            self._fetched[version] = self.registry.fetch(version, self.scratch)
        return self._fetched[version]

    def _changes_since(self, champion: int) -> Changes | None:
        if champion not in self._changes:
            before = load_manifest(self.registry, champion)
            today = self.dataset.folder / MANIFEST
            self._changes[champion] = Changes(before, Manifest.read(today)) if before else None
        return self._changes[champion]

    def _has_newer_data(self, version: int, champion: int) -> bool:
        if (changes := self._changes_since(champion)) and changes.has_same_training_data():
            return False
        ours, theirs = (self._fetch(each).examples for each in (version, champion))
        if len(ours) < (1 - self.settings.max_removed / 2) * len(theirs):
            return False  # A model of so much less data is likely worse, by less than a test set can show.
        # Other files with no new example in them are corrected labels, or examples that were taken out.
        files = self.registry.version(champion).tags.get(SOURCE_DIGEST_TAG, self.source.digest)
        return files != self.source.digest or not ours <= theirs

    def _overruled_duplicate(self, version: int, champion: int) -> int | None:
        """Return the earlier version whose training this one repeats, if a promotion by hand overruled it."""
        is_by_hand = self.registry.version(champion).promoted_by_hand
        if not is_by_hand or self._has_champions_weights(version, champion):
            return None
        duplicate = first_with_same_training(self.registry, self.registry.version(version))
        is_other = duplicate and duplicate.number != self.registry.tested_version(champion)
        return duplicate.number if duplicate and is_other else None

    def _has_champions_weights(self, version: int, champion: int) -> bool:
        ours, theirs = (self.registry.version(each).tags.get(DIGEST_TAG) for each in (version, champion))
        return ours == theirs

    def _basis(self, verdict: Verdict, champion: int | None) -> VerdictBasis:
        metric = str(self.settings.metric)
        return VerdictBasis(
            champion=champion,
            data=self.dataset.digest[:MAX_DATASET_DIGEST_LENGTH],
            manifest_digest=self.dataset.manifest_digest,
            run_id=self.job.run.id,
            held=list(verdict.held),
            thresholds=self.settings.thresholds(),
            health=Health(
                data=self.dataset.test_identity,
                metric=metric,
                score=self.scores.metrics.get(metric),
                examples=self.dataset.sizes["test"],
            ),
        )


def promote_in_place_of(
    job: Job, registry: "Registry", original: Version, refit: Version, dataset: Dataset, scratch: Path
) -> Verdict | None:
    """Give a refit its verdict, which rests on the original's. Return None if its last one stands."""
    if not needs_refit_verdict(original, refit):
        return None
    store_manifest(registry, refit.number, dataset, job.run.id)
    assert original.basis
    text = f"a refit of version {original.number} on all rows, so the scores are that version's"
    held = _smoke_test(job, registry.fetch(refit.number, scratch), dataset)
    verdict = with_holds(Verdict("champion", f"champion: {text}"), held, original.number)
    health = original.basis.health.model_copy(update={"time": datetime.now(UTC)})
    basis = original.basis.model_copy(update={"champion": original.number, "held": held, "health": health})
    if not registry.apply_verdict(refit, verdict, basis):
        verdict = Verdict(None, f"not promoted: {text}, and that is no longer the champion")
        registry.apply_verdict(refit, verdict, basis.model_copy(update={"champion": registry.champion()}))
    _announce(registry.name, refit.number, verdict, original.number)
    return verdict


def needs_refit_verdict(original: Version, refit: Version) -> bool:
    """A refit gets one verdict for each of the original's, which wins again if the data goes back."""
    ours, theirs = refit.basis, original.basis
    return ours is None or (theirs is not None and theirs.health.time > ours.health.time)


def _smoke_test(job: Job, model: RegisteredModel, dataset: Dataset) -> list[str]:
    """Load the version in a new process, and return a reason to hold it if that fails."""
    emit(Note(f"trying {model.label} in a new process"))
    with closing(job.workers.for_smoke_test) as workers:
        try:
            workers.any().call(
                "trainshed.tracking.smoke_test:try_model", folder=model.folder, dataset=dataset
            )
        except LostWorker:
            raise
        except RunError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            if "FileNotFoundError" in cause:
                cause += "; `fit` must copy what `load` reads into run.model_dir"
            return [f"in a new process, it does not load and answer its own input example ({cause})"]
    return []


def _announce(name: str, version: int, verdict: Verdict, champion: int | None) -> None:
    """Log the comparison, and emit the event for a hold or a promotion."""
    from trainshed.runtime.prefect_runs import (  # A dry run loads no Prefect.
        announce_hold,
        announce_promotion,
    )

    if comparison := verdict.comparison:
        figures = comparison.model_dump(include={"champion_score", "challenger_score", "gain"})
        figures["gain_low"], figures["gain_high"] = comparison.interval
        emit(Metrics({f"gate_{key}": value for key, value in figures.items()}))
    for reason in verdict.held:
        emit(Note(f"held: {reason}"))
    if verdict.held:
        announce_hold(name, version, champion, list(verdict.held))
    elif verdict.alias == "champion":
        text = " ".join([f"{verdict.text}.", *describe_comparison(comparison)])
        announce_promotion(name, version, champion, text)


def needs_verdict(registry: "Registry", version: Version, dataset: Dataset, settings: HoldSettings) -> bool:
    """Return whether the gate must decide on this version, for the first time or again.

    A verdict stands for one champion and one data set, and a hold also for its thresholds. A version that a
    person has passed over gets no new verdict.
    """
    last, champion = version.basis, registry.champion()
    if last is None:
        return True
    is_current = (last.champion, last.data) == (champion, dataset.digest[:MAX_DATASET_DIGEST_LENGTH])
    if version.number in (champion, champion and registry.version(champion).refit_of) or (
        is_current and (not last.held or last.thresholds == settings.thresholds())
    ):
        return False
    return not is_overruled(version, champion, registry.versions())
