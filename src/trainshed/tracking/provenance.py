"""Which code and which person a run comes from."""

import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path


def provenance_tags(recipe: str) -> dict[str, str]:
    tags = {
        "mlflow.source.name": recipe,
        "mlflow.source.type": "JOB",
        "mlflow.user": os.environ.get("USER") or os.environ.get("LOGNAME", "unknown"),
        "trainshed.format": "1",  # Of the run: its tags, its metrics' names and its artifacts.
        "trainshed.version": importlib.metadata.version("trainshed"),
    }
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        if commit := subprocess.run(describe, cwd=checkout, capture_output=True, text=True).stdout.strip():
            tags["mlflow.source.git.commit"] = commit
    return tags
