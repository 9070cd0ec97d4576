"""The session of a real run: every task is cached, locked and logged here, and nowhere else."""

import copy
import functools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from prefect import get_run_logger

from trainshed.cache.entries import Entry
from trainshed.cache.home import explaining_a_full_disk, log_file
from trainshed.cache.locks import waiting_for
from trainshed.config.schema import Config, problem_settings
from trainshed.credentials import hiding_credentials, redact
from trainshed.errors import Outage, Pruned
from trainshed.events import SourceNote, WarningEvent, listening
from trainshed.gate.records import ALREADY_REGISTERED
from trainshed.records import REPORT, Record
from trainshed.runtime.display import Display, shown
from trainshed.runtime.lookup import Hit, Miss, Stored, look_up, noting_dependencies, remember_key
from trainshed.runtime.prefect_cache import run_in_prefect
from trainshed.runtime.prefect_runs import link_runs
from trainshed.runtime.reporting import Attempts, Reporter, explaining_memory
from trainshed.runtime.summary import Summary, TaskSummary
from trainshed.runtime.task import ChildRun, Job, Task, using
from trainshed.tracking.history import History, history_plot
from trainshed.tracking.run import DataChanges, Outcome, TrackedRun, outcome_of_verdict
from trainshed.workers.group import Workers


def outcome_of(
    summary: Summary, reasons: dict[str, str], is_degraded: bool, error: BaseException | None
) -> Outcome:
    model = summary.model
    if error:
        outcome = "failed" if isinstance(error, Exception) else "killed"
    elif model and model.verdict != ALREADY_REGISTERED:
        outcome = outcome_of_verdict(model.verdict, bool(model.held))
    elif model and model.held:
        outcome = "still held"
    elif reasons:
        outcome = "no new version" if model else "finished"
    else:
        outcome = "nothing to do"
    return Outcome(
        outcome=outcome,
        version=model.version if model else None,
        reasons={task: shown(reason) for task, reason in reasons.items()},
        data=DataChanges.model_validate(summary.data.model_dump()) if summary.data else None,
        held=list(map(shown, model.held)) if model else [],
        degraded=is_degraded,
    )


class RunSession:
    def __init__(self, config: Config, refresh: bool, claim: Callable[[str], None], run: TrackedRun) -> None:
        self.refresh, self.claim, self.run = refresh, claim, run
        self.retries, self.lineage = config.train.retries, config.lineage
        problem = problem_settings(config.data.problem)
        self.example_size: str = getattr(problem, "EXAMPLE_SIZE", "")
        self.part = ChildRun("")
        self.workers = Workers(log_file(f"worker-{self.run.id}"), problem.TUNING | config.model.tuning)
        self.display = Display()
        self.summary = Summary(recipe=config.recipe, mlflow_run_id=self.run.id, mlflow_url=self.run.url)
        self.model_name = None if config.benchmark else config.register.name
        self.history: History | None = None  # The model's, once the last task has ended.
        self.reasons: dict[str, str] = {}  # Unlike the summary, it has the task that failed.

    def begin(self, config: Config) -> None:
        self.run.log_config(config.redacted())
        link_runs(self.run)
        for text in config.warnings:
            Reporter("config", self.display, self.run)(WarningEvent(text))
        self.summary.warnings += config.warnings

    @contextmanager
    def child(self, part: ChildRun) -> Iterator[str]:
        child = copy.copy(self)
        child.part, child.run = part, self.run.start_child(part.name, part.identity)
        if part.workers:
            child.workers, child.display = part.workers, self.display.beside_a_table()
        try:
            if part.config:
                child.run.log_config(part.config)
            with using(child):
                yield child.run.id
        except BaseException as error:
            with child._leaving(error):
                child._end(error)
            raise
        child._end(None)

    @contextmanager
    def reporting_as(self, name: str) -> Iterator[None]:
        with listening(Reporter(name, self.display, self.run)):
            yield

    def call(self, task: Task[Any, Any], arguments: dict[str, Any]) -> Record:
        started = time.monotonic()
        label = f"{task.name} {self.part.name}".rstrip()
        reporter = Reporter(label, self.display, self.run, self.part.watch)
        with listening(reporter):
            entry = task.entry(**arguments)
            self.claim(entry.name)
            with waiting_for(entry.name, "waiting for an equal run, whose result this one will use"):
                found = self._look_up(task, entry, arguments)
                reporter.say("cached" if isinstance(found, Hit) else f"running ({found.reason})")
                if isinstance(found, Miss):
                    self.reasons.setdefault(task.name, found.reason)
                stored = found.record if isinstance(found, Hit) else None
                attempts = Attempts(reporter, self.retries)
                # The look-up's warnings are about today, not about the result.
                work = functools.partial(self._work, task, entry, arguments, attempts, len(reporter.warnings))
                with listening(attempts), explaining_memory(task.name, self.example_size):
                    record = run_in_prefect(task, label, entry, arguments, stored, work, self.retries)
                self.display.clear()
                self._log(task, entry, found, reporter)
        remember_key(entry, self.lineage + self.part.identity)
        if task.log:
            task.log(self.run, record, **arguments)
        done = TaskSummary(
            name=task.name,
            part=self.part.name,
            cached=isinstance(found, Hit),
            reason="" if isinstance(found, Hit) else found.reason,
            seconds=round(time.monotonic() - started, 2),
            mlflow_run_id=self.run.id,
        )
        self.summary.add(done, record, reporter.warnings)
        self.summary.note_readings(reporter.readings)
        return record

    def _look_up(self, task: Task[Any, Any], entry: Entry, arguments: dict[str, Any]) -> Hit | Miss:
        if self.refresh:
            entry.discard_checkpoints()
            return Miss("--refresh")
        return look_up(task, entry, arguments, self.lineage + self.part.identity, self.run)

    @hiding_credentials()
    def _work(
        self, task: Task[Any, Any], entry: Entry, arguments: dict[str, Any], attempts: Attempts, earlier: int
    ) -> Record:
        reporter = attempts.reporter
        with attempts.one(), entry.staging() as out, explaining_a_full_disk(out):
            (out / REPORT).mkdir()
            with noting_dependencies(entry, out, attempts):
                job = Job(out, entry.checkpoints, self.workers, self.run)
                result: Record = task.function(job, **arguments)
            record = result.model_copy(update={"entry": entry.name})
            stored = Stored(
                record=record.model_dump(mode="json"),
                metrics=reporter.metrics,
                warnings=reporter.warnings[earlier:],
                readings=list(dict.fromkeys(reporter.readings)),
                run_id=self.run.id,
                run_path=self.run.path,
            )
            (out / REPORT / "result.json").write_text(
                json.dumps({"result": stored.record, "key": entry.parts}, indent=1)
            )
            entry.commit(out, stored.model_dump(mode="json"))
        return record

    def _log(self, task: Task[Any, Any], entry: Entry, found: Hit | Miss, reporter: Reporter) -> None:
        if isinstance(found, Hit):
            self.run.log_metrics(found.stored.metrics)
            for text in found.stored.readings:
                reporter(SourceNote(text))
            for text in found.stored.warnings:
                reporter(WarningEvent(text))
            self.run.set_tags({f"task.{task.name}": f"cached from {found.stored.run_id}"})
            self.run.describe(
                f"[{task.name}]({found.stored.run_path})", heading="Taken from the runs that did the work"
            )
        else:
            self.run.set_tags({f"task.{task.name}": "ran"})
        self.run.log_folder(entry.folder / REPORT, task.name)

    def close(self, error: BaseException | None) -> None:
        self.display.clear()
        self.workers.close()
        with self._leaving(error):
            self._log_the_rest(error)
        with self._leaving(error):
            is_degraded = bool(self.history and self.history.is_degraded())
            self.run.set_tags(
                outcome_of(self.summary, self.reasons, is_degraded, error).as_tags(self.lineage)
            )
        with self._leaving(error):
            self._end(error)
        if self.model_name and isinstance(error, Exception | None):
            self._log_history_plot(self.model_name)

    def _log_history_plot(self, name: str) -> None:
        """After the run's end, so that the plot shows this run's failure, and cannot cause one."""
        self.run.hurry()
        try:
            if plot := history_plot(self.history or History(self.run.registry(name))):
                self.run.log_file(plot)
        except Exception as error:
            get_run_logger().warning("The champion's history was not plotted: %s", shown(str(error)))

    def _leaving(self, error: BaseException | None) -> AbstractContextManager[object]:
        """A stop does not wait for MLflow, and no failure to record an error hides it."""
        if isinstance(error, Outage) or not isinstance(error, Exception | None):
            self.run.hurry()
        return nullcontext() if isinstance(error, Pruned | None) else suppress(Exception)

    def _log_the_rest(self, error: BaseException | None) -> None:
        for log in self.workers.logs:
            text = redact(log.read_text(errors="replace"))
            log.write_text(text)  # After a failure it stays, and a traceback in it may quote a secret.
            self.run.log_text(text, log.name.replace(f"-{self.run.id}", ""))
            # Else an error message points at it.
            if error is None and all(trial.status != "failed" for trial in self.summary.trials):
                log.unlink()
        if self.summary.warnings:
            self.run.log_text("\n".join(self.summary.warnings), "warnings.txt")
            self.run.describe("see warnings.txt among the artifacts", heading="Warnings")

    def _end(self, error: BaseException | None) -> None:
        is_failure = isinstance(error, Exception) and not isinstance(error, Pruned)
        if isinstance(error, Exception):
            self.run.set_tags({"error" if is_failure else "pruned": shown(str(error))[:4000]})
        self.run.end("FINISHED" if error is None else "FAILED" if is_failure else "KILLED")
