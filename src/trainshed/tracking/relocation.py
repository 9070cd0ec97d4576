"""Points the home's MLflow database at the home's own artifacts, after a move, a copy or a restore.

MLflow stores absolute addresses, and has no call that changes them.
"""

import itertools
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
BUSY_SECONDS = 60


def relocate_artifacts(database: Path, artifacts: Path) -> None:
    """Rewrite each address under a former place of `artifacts`, in one transaction."""
    with closing(sqlite3.connect(database, BUSY_SECONDS)) as connection:
        formers = _former_addresses(connection, artifacts)
        for former in formers:
            _copy_strays(connection, former, artifacts)
        with connection:
            for former, (table, column) in itertools.product(formers, ADDRESS_COLUMNS):
                connection.execute(
                    f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE instr({column}, ?) = 1",
                    (f"{artifacts.as_uri()}/", len(former) + 1, former),
                )


def _former_addresses(connection: sqlite3.Connection, artifacts: Path) -> set[str]:
    """An experiment whose folder is not in this home was put elsewhere on purpose, and stays there."""
    found = set()
    for (address,) in connection.execute("SELECT artifact_location FROM experiments"):
        home, separator, name = address.rpartition(f"/{artifacts.name}/")
        if home.startswith("file://") and (artifacts / unquote(name)).is_dir():
            found.add(home + separator)
    return found - {f"{artifacts.as_uri()}/"}


def _copy_strays(connection: sqlite3.Connection, former: str, artifacts: Path) -> None:
    """Copy in the runs and models that were written to the former place after the home had left it."""
    query = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
    for (address,) in connection.execute(query).fetchall():
        if address.startswith(former):
            there = Path(unquote(address.removeprefix("file://")))
            here = artifacts / unquote(address.removeprefix(former))
            if not here.exists() and os.access(there, os.R_OK):
                shutil.copytree(there, here.with_suffix(".partial"), dirs_exist_ok=True).rename(here)
