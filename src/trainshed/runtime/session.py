"""The session of a real run. Every task is cached, locked and logged here, in `RunSession.call`."""

import copy
import functools
import json
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from prefect import get_run_logger

from trainshed.cache.entries import Entry
from trainshed.cache.home import explaining_a_full_disk
from trainshed.cache.locks import waiting_for
from trainshed.config.schema import Config
from trainshed.credentials import hiding_credentials, redact
from trainshed.errors import Outage, Pruned
from trainshed.events import SourceNote, WarningEvent, listening
from trainshed.gate.records import ALREADY_REGISTERED
from trainshed.records import REPORT, Record
from trainshed.runtime.display import Display, sanitize
from trainshed.runtime.lookup import Hit, Miss, Stored, look_up, recording_dependencies, remember_key
from trainshed.runtime.prefect_cache import run_in_prefect
from trainshed.runtime.prefect_runs import link_runs
from trainshed.runtime.reporting import AttemptTracker, Reporter, explaining_memory
from trainshed.runtime.summary import Summary, TaskSummary
from trainshed.runtime.task import ChildRun, Job, Task, using
from trainshed.tracking.history import History, history_plot
from trainshed.tracking.run import DataChanges, Outcome, TrackedRun, outcome_of_verdict
from trainshed.workers.group import Workers


class RunSession:
    """Runs the tasks of one flow run, with one MLflow run and one group of workers."""

    def __init__(
        self, config: Config, refresh: bool, lease: Callable[[str], None], run: TrackedRun, workers: Workers
    ) -> None:
        self.refresh, self.lease, self.run = refresh, lease, run
        self.retries, self.lineage = config.train.retries, config.lineage
        self.example_size: str = config.problem.setting("EXAMPLE_SIZE")
        self.child_run = ChildRun("")
        self.workers = workers
        self.display = Display()
        self.summary = Summary(recipe=config.recipe, mlflow_run_id=self.run.id, mlflow_url=self.run.url)
        self.model_name = None if config.benchmark else config.register.name
        self.history: History | None = None  # The model's history, set once the last task has ended.
        self.reasons: dict[str, str] = {}  # Why each task ran. Unlike the summary, it includes a failed one.
        # The reports of cached tasks, each with the id of the run that made it.
        self._unlogged: deque[tuple[TrackedRun, Entry, str]] = deque()

    def begin(self, config: Config) -> None:
        """Log the config and its warnings, and link the runs in MLflow and Prefect to each other."""
        self.run.log_config(config.redacted())
        link_runs(self.run)
        for text in config.warnings:
            Reporter("config", self.display, self.run)(WarningEvent(text))
        self.summary.warnings += config.warnings

    @contextmanager
    def child(self, child: ChildRun) -> Iterator[str]:
        """Send the tasks inside the block to a copy of this session, which logs to a child run."""
        session = copy.copy(self)
        session.child_run, session.run = child, self.run.start_child(child.name, child.identity)
        if child.workers:
            session.workers, session.display = child.workers, self.display.for_parallel_task()
        try:
            if child.config:
                session.run.log_config(child.config)
            with using(session):
                yield session.run.id
        except BaseException as error:
            with session._shutting_down(error):
                session._end(error)
            raise
        session._end(None)

    @contextmanager
    def reporting_as(self, name: str) -> Iterator[None]:
        with listening(Reporter(name, self.display, self.run)):
            yield

    def call(self, task: Task[Any, Any], arguments: dict[str, Any]) -> Record:
        """Return the task's stored result, or run the task and store its result. Log it either way.

        The entry is locked meanwhile, so of two runs with the same key one works and the other waits for it.
        """
        started = time.monotonic()
        label = f"{task.name} {self.child_run.name}".rstrip()
        reporter = Reporter(label, self.display, self.run, self.child_run.watch)
        with listening(reporter):
            entry = task.entry(**arguments)
            self.lease(entry.name)
            with waiting_for(entry.name, "waiting for an equal run, whose result this one will use"):
                found = self._look_up(task, entry, arguments)
                if isinstance(found, Hit):
                    stored, reason = found.record, ""
                    reporter.say("cached")
                else:
                    stored, reason = None, found.reason
                    reporter.say(f"running ({reason})")
                    self.reasons.setdefault(task.name, reason)
                    if self._has_worked:
                        self._log_cached_reports(only_if_lost=False)
                attempts = AttemptTracker(reporter, self.retries)
                # The lookup's warnings are about today, so they are not stored with the result.
                earlier = len(reporter.warnings)
                work = functools.partial(self._run_and_store, task, entry, arguments, attempts, earlier)
                with listening(attempts), explaining_memory(task.name, self.example_size):
                    record = run_in_prefect(task, label, entry, arguments, stored, work, self.retries)
                self.display.clear()
                self._log(task, entry, found, reporter)
        remember_key(entry, self.lineage + self.child_run.identity)
        if task.log:
            task.log(self.run, record, **arguments)
        done = TaskSummary(
            name=task.name,
            part=self.child_run.name,
            cached=isinstance(found, Hit),
            reason=reason,
            seconds=round(time.monotonic() - started, 2),
            mlflow_run_id=self.run.id,
        )
        self.summary.add(done, record, reporter.warnings)
        self.summary.add_source_notes(reporter.source_notes)
        return record

    def close(self, error: BaseException | None) -> None:
        """Stop the workers, record the outcome and end the MLflow run."""
        self.display.clear()
        self.workers.close_all()
        with self._shutting_down(error):
            self._log_worker_logs_and_warnings(error)
            self._log_cached_reports(only_if_lost=True)
        with self._shutting_down(error):
            is_degraded = bool(self.history and self.history.is_degraded())
            outcome = _outcome_of(self.summary, self.reasons, self._has_worked, is_degraded, error)
            self.run.set_tags(outcome.as_tags(self.lineage))
        with self._shutting_down(error):
            self._end(error)
        if self.model_name and isinstance(error, Exception | None) and (error or self._has_worked):
            self._log_history_plot(self.model_name)

    def _look_up(self, task: Task[Any, Any], entry: Entry, arguments: dict[str, Any]) -> Hit | Miss:
        if self.refresh:
            entry.discard_checkpoints()
            return Miss("--refresh")
        return look_up(task, entry, arguments, self.lineage + self.child_run.identity, self.run)

    @hiding_credentials()
    def _run_and_store(
        self,
        task: Task[Any, Any],
        entry: Entry,
        arguments: dict[str, Any],
        attempts: AttemptTracker,
        earlier: int,
    ) -> Record:
        reporter = attempts.reporter
        with attempts.attempt(), entry.staging() as out, explaining_a_full_disk(out):
            (out / REPORT).mkdir()
            with recording_dependencies(entry, out, attempts):
                job = Job(out, entry.checkpoints, self.workers, self.run)
                result: Record = task.function(job, **arguments)
            record = result.model_copy(update={"entry": entry.name})
            stored = Stored(
                record=record.model_dump(mode="json"),
                metrics=reporter.metrics,
                warnings=reporter.warnings[earlier:],
                source_notes=list(dict.fromkeys(reporter.source_notes)),
                run_id=self.run.id,
                run_path=self.run.path,
            )
            report = json.dumps({"result": stored.record, "key": entry.parts}, indent=1)
            (out / REPORT / "result.json").write_text(report)
            entry.commit(out, stored.model_dump(mode="json"))
        return record

    def _log(self, task: Task[Any, Any], entry: Entry, found: Hit | Miss, reporter: Reporter) -> None:
        """Log the task's report. For a cached task, also replay the metrics and warnings that it had."""
        if isinstance(found, Hit):
            self.run.log_metrics(found.stored.metrics)
            for text in found.stored.source_notes:
                reporter(SourceNote(text))
            for text in found.stored.warnings:
                reporter(WarningEvent(text))
            self.run.set_tags({f"task.{task.name}": f"cached from {found.stored.run_id}"})
            self.run.describe(
                f"[{task.name}]({found.stored.run_path})", heading="Taken from the runs that did the work"
            )
        else:
            self.run.set_tags({f"task.{task.name}": "ran"})
        if isinstance(found, Hit) and self.model_name and not self._has_worked:  # A benchmark is its report.
            self._unlogged.append((self.run, entry, found.stored.run_id))
        else:
            self.run.log_folder(entry.folder / REPORT, task.name)

    @property
    def _has_worked(self) -> bool:
        return bool(self.reasons.keys() - {"check_data"})  # That one runs every time.

    def _log_cached_reports(self, only_if_lost: bool) -> None:
        """Log the reports that were held back. A run that does no work only links to those that did it."""
        with suppress(IndexError):  # A search's trials share the queue.
            while True:
                run, entry, first_run = self._unlogged.popleft()
                if not only_if_lost or not run.finds_report_in(first_run, entry.task):
                    run.log_folder(entry.folder / REPORT, entry.task)

    def _log_history_plot(self, name: str) -> None:
        """Log the plot after the run's end, so that it shows this run's failure and cannot cause one."""
        self.run.fail_fast()
        try:
            if plot := history_plot(self.history or History(self.run.registry(name))):
                self.run.log_file(plot)
        except Exception as error:
            get_run_logger().warning("The champion's history was not plotted: %s", sanitize(str(error)))

    def _shutting_down(self, error: BaseException | None) -> AbstractContextManager[object]:
        """Guard a step of the shutdown: a stop does not wait for MLflow, and nothing hides `error`."""
        if isinstance(error, Outage) or not isinstance(error, Exception | None):
            self.run.fail_fast()
        return nullcontext() if isinstance(error, Pruned | None) else suppress(Exception)

    def _log_worker_logs_and_warnings(self, error: BaseException | None) -> None:
        for log in self.workers.logs:
            text = redact(log.read_text(errors="replace"))
            log.write_text(text)  # It may stay on disk, and a traceback in it may quote a secret.
            self.run.log_text(text, log.name.replace(self.workers.log.stem, "worker"))
            # After a failure the log stays, since an error message points at it.
            if error is None and all(trial.status != "failed" for trial in self.summary.trials):
                log.unlink()
        if self.summary.warnings:
            self.run.log_text("\n".join(self.summary.warnings), "warnings.txt")
            self.run.describe("see warnings.txt among the artifacts", heading="Warnings")

    def _end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self.run.set_tags(
                {"pruned" if isinstance(error, Pruned) else "error": sanitize(str(error))[:4000]}
            )
        if error is None:
            self.run.end("FINISHED")
        elif isinstance(error, Pruned) or not isinstance(error, Exception):
            self.run.end("KILLED")
        else:
            self.run.end("FAILED")


def _outcome_of(
    summary: Summary,
    reasons: dict[str, str],
    has_worked: bool,
    is_degraded: bool,
    error: BaseException | None,
) -> Outcome:
    model = summary.model
    if error:
        outcome = "failed" if isinstance(error, Exception) else "killed"
    elif model and model.verdict != ALREADY_REGISTERED:
        outcome = outcome_of_verdict(model.verdict, bool(model.held))
    elif model and model.held:
        outcome = "still held"
    elif has_worked:
        outcome = "no new version" if model else "finished"
    else:
        outcome = "nothing to do"
    return Outcome(
        outcome=outcome,
        version=model.version if model else None,
        reasons={task: sanitize(reason) for task, reason in reasons.items()},
        data=DataChanges.model_validate(summary.data.model_dump()) if summary.data else None,
        held=list(map(sanitize, model.held)) if model else [],
        degraded=is_degraded,
    )
