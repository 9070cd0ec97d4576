"""Stores a version's manifest, and reads it back.

The model's copy has no example names, since a model is handed on. The run that gave the verdict has them.
"""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.cache.atomic import read_json
from trainshed.data.manifest import MANIFEST, Manifest, Row, read_rows
from trainshed.records import SERVED, Dataset
from trainshed.tracking.versions import Version

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from trainshed.tracking.registry import Registry

RUN_FOLDER = "register"


def store_manifest(registry: "Registry", version: int, dataset: Dataset, run_id: str) -> None:
    file = dataset.folder / MANIFEST
    registry.client.log_artifact(run_id, str(file), RUN_FOLDER)
    with tempfile.TemporaryDirectory() as scratch:
        nameless = Manifest.read(file).write(Path(scratch, MANIFEST), with_names=False)
        registry.files(version).log_artifact(str(nameless))


def load_manifest(registry: "Registry", version: int) -> Manifest | None:
    """Return the version's manifest, without names. None if it records nothing of its data."""
    files = registry.files(version)
    with tempfile.TemporaryDirectory() as scratch:
        if any(file.path == MANIFEST for file in files.list_artifacts()):
            return Manifest.read(Path(files.download_artifacts(MANIFEST, scratch)))
        # A version of 0.1.0 has only these.
        wanted = [f"data/{SERVED}/examples.json", f"data/{SERVED}/model.json"]
        if not {file.path for file in files.list_artifacts(f"data/{SERVED}")}.issuperset(wanted):
            return None
        examples, model = (read_json(Path(files.download_artifacts(name, scratch))) for name in wanted)
    rows = [Row(digest, "", None, "", "train") for digest in examples["train"] + examples["val"]]
    return Manifest(rows, model.get("classes", []))


def example_names(rows: Iterable[Row], registry: "Registry", version: Version) -> dict[str, str]:
    """Return the names of some of the version's examples, unless the run that has them is gone."""
    from mlflow.exceptions import MlflowException

    wanted = {row.digest for row in rows}
    if wanted and version.basis and (run_id := version.basis.run_id):
        with tempfile.TemporaryDirectory() as scratch, suppress(MlflowException, OSError):
            file = registry.client.download_artifacts(run_id, f"{RUN_FOLDER}/{MANIFEST}", scratch)
            return {row.digest: row.name for row in read_rows(Path(file)) if row.digest in wanted}
    return {}
