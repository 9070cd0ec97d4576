"""Which code and which person a run comes from."""

import getpass
import importlib.metadata
import re
import subprocess
from contextlib import suppress
from pathlib import Path

GIT_SECONDS = 5


def provenance_tags(recipe: str, project: Path) -> dict[str, str]:
    """MLflow's own git tags are about the user's project, which is the repository around that folder."""
    checkout = Path(__file__).parents[3]
    commit, branch = _head(project)
    tags = {
        "mlflow.source.name": recipe,
        "mlflow.source.type": "JOB",
        "mlflow.source.git.commit": commit,
        "mlflow.source.git.branch": branch,
        "mlflow.user": _git(project, "config", "user.name") or _login_name(),
        "trainshed.format": "1",  # Of the run: its tags, its metrics' names and its artifacts.
        "trainshed.version": importlib.metadata.version("trainshed"),
        "trainshed.commit": _head(checkout)[0] if (checkout / ".git").exists() else "",
    }
    return {key: value for key, value in tags.items() if value}


def _head(folder: Path) -> tuple[str, str]:
    """Return the commit, with -dirty if a tracked file has changed, and the branch. Either may be empty."""
    status = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no")
    # Git puts "(initial)" and "(detached)" in brackets.
    head = dict(re.findall(r"^# branch\.(oid|head) ([^(].*)", status, re.MULTILINE))
    if "oid" in head and re.search(r"^[^#]", status, re.MULTILINE):
        head["oid"] += "-dirty"
    return head.get("oid", ""), head.get("head", "")


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]  # Else a commit by the user could meet our lock.
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=GIT_SECONDS)
        return done.stdout.decode(errors="replace").strip()
    return ""


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have a number only.
        return "unknown"
