"""A task's other results, from which it may take the parts that have not changed."""

from pathlib import Path

from trainshed.tasks.definition import Job, current_session


def earlier_results(job: Job) -> list[Path]:
    """Finished ones, and the checkpoints of unfinished ones. Their reader claims those that it uses."""
    if current_session().refresh:
        return []
    return [folder for folder in job.out.parent.iterdir() if folder.suffix != job.out.suffix]
