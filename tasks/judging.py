"""`register`'s gate: holds a new version against the champion, and moves the aliases."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.errors import RunError
from trainshed.events import Caution, Metrics, Note, emit
from trainshed.gate.records import Contest, NoContest, Verdict
from trainshed.gate.rules import judge_against, judge_first
from trainshed.gate.settings import RegisterSettings
from trainshed.gate.wording import explain
from trainshed.problems import Step
from trainshed.records import Dataset, Devices, Scores, Source
from trainshed.sources.settings import DataSettings
from trainshed.store.code import find_module
from trainshed.tasks.definition import Job
from trainshed.tracking.twins import first_twin
from trainshed.tracking.versions import DIGEST_TAG, SOURCE_DIGEST_TAG

if TYPE_CHECKING:
    from trainshed.tracking.registry import Registry


@dataclass(frozen=True)
class Gate:
    job: Job
    registry: "Registry"
    scores: Scores
    dataset: Dataset
    source: Source
    devices: Devices
    data: DataSettings
    settings: RegisterSettings

    def judge(self, version: int) -> Verdict | None:
        """None for a version that has its verdict: judging it again would undo a rollback."""
        while not self.registry.version(version).verdict:
            champion = self.registry.champion()
            verdict = self._verdict_on(version, champion)
            if self.registry.settle(version, verdict, champion):
                self._report(version, verdict, champion)
                return verdict
            emit(Note("the champion was replaced in the meantime"))
        return None

    def _verdict_on(self, version: int, champion: int | None) -> Verdict:
        if champion is None:
            return judge_first(self.scores, self.settings)
        if champion == version:  # A run was killed between the alias and the verdict.
            return Verdict(None, "champion: it held the alias before it had a verdict")
        if overruled := self._overruled_twin(version, champion):
            reason = f"it was promoted by hand, and this one repeats the training of version {overruled}"
            return judge_against(champion, NoContest(reason), False, self.scores, self.settings)
        emit(Note(f"comparing version {version} with the champion, version {champion}"))
        try:
            contest, has_newer_data = self._compare(version, champion)
        except RunError as error:
            name = self.registry.name
            raise type(error)(  # A dead worker is still retried.
                f"{name}/{version} is registered, but could not be compared with the champion, version "
                f"{champion}, which stays. The next run tries again, and `trainshed promote` overrides.\n"
                f"{error}"
            ) from None
        if isinstance(contest, NoContest):
            emit(Caution(f"Version {version} was not compared with the champion, since {contest.reason}."))
        is_repackaged = self._has_champions_weights(version, champion)
        return judge_against(champion, contest, has_newer_data, self.scores, self.settings, is_repackaged)

    def _overruled_twin(self, version: int, champion: int) -> int | None:
        """Return the earlier version whose training this one repeats, if a promotion by hand overruled it."""
        if not self.registry.version(champion).promoted_by_hand or self._has_champions_weights(
            version, champion
        ):
            return None
        twin = first_twin(self.registry, self.registry.version(version))
        return twin.number if twin and twin.number != champion else None

    def _has_champions_weights(self, version: int, champion: int) -> bool:
        ours, theirs = (self.registry.version(each).tags.get(DIGEST_TAG) for each in (version, champion))
        return ours == theirs

    def _compare(self, version: int, champion: int) -> tuple[Contest | NoContest, bool]:
        with tempfile.TemporaryDirectory(dir=self.job.out) as scratch:
            theirs = self.registry.fetch(champion, Path(scratch))
            if theirs.problem != self.dataset.problem:
                kind = f"is for {theirs.problem}" if theirs.problem else "was not made by trainshed"
                return NoContest(f"it {kind}, and this version is for {self.dataset.problem}"), False
            if find_module(Step(self.dataset.problem, "exam").module) is None:
                return NoContest(f"{self.dataset.problem} has no exam module"), False
            ours, devices = self.registry.fetch(version, Path(scratch)), self.devices.for_one_worker()
            contest = self.job.workers.on(devices).call(
                "trainshed.gate.contest:hold_contest",
                champion=theirs.folder,
                challenger=ours.folder,
                champion_version=champion,
                dataset=self.dataset,
                source=self.source,
                data=self.data,
                devices=devices,
                settings=self.settings,
            )
            # Other files with no new example in them are mended labels, or examples that were taken out.
            files = self.registry.version(champion).tags.get(SOURCE_DIGEST_TAG, self.source.digest)
            return contest, files != self.source.digest or not ours.examples <= theirs.examples

    def _report(self, version: int, verdict: Verdict, champion: int | None) -> None:
        if contest := verdict.contest:
            figures = contest.model_dump(include={"champion_score", "challenger_score", "gain"})
            figures["gain_low"], figures["gain_high"] = contest.interval
            emit(Metrics({f"gate_{name}": value for name, value in figures.items()}))
        if verdict.alias == "champion":
            text = " ".join([f"{verdict.text}.", *explain(contest)])
            from trainshed.tasks.announcing import announce_promotion  # A dry run loads no Prefect.

            announce_promotion(self.registry.name, version, champion, text)
