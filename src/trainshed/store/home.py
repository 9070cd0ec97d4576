"""Where all state lives."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("TRAINSHED_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("trainshed")


def cache_folder(of_home: Path | None = None) -> Path:
    """Everything in here can be deleted: it is rebuilt when it is next needed."""
    return (of_home or home()) / "cache"


def log_file(name: str) -> Path:
    folder = home() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.log"
