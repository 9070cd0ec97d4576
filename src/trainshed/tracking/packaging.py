"""Writes an MLflow model that needs no trainshed, and registers it."""

import json
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import AnyType, Array

from trainshed.cache.digests import digest_of, file_digest
from trainshed.cache.keys import library_versions
from trainshed.problems.packaging import Packaging, predictor_digest
from trainshed.tracking.registry import MLMODEL, Registry
from trainshed.tracking.run import TrackedRun
from trainshed.tracking.versions import IDENTITY_TAG, MODEL_ID_TAG, Version, stored_key

FORMAT = 1


def add_version(
    run: TrackedRun,
    name: str,
    packaging: Packaging,
    metrics: dict[str, float],
    tags: dict[str, str],
    scratch: Path,
) -> Version:
    """Upload the model, and register it as a new version of `name` with no alias."""
    client = run.client
    logged = client.create_logged_model(run.experiment_id, "model", run.id)
    folder = _save_in(packaging, logged.artifact_location, run.id, logged.model_id, scratch)
    client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    identity = {**tags, MODEL_ID_TAG: logged.model_id, "trainshed.format": str(FORMAT)}
    tags = {
        stored_key(IDENTITY_TAG): json.dumps(identity, ensure_ascii=False),
        **{key: f"{value:.4f}" for key, value in metrics.items()},
    }
    # The folder itself and not models:/ID, so that the version outlives a tidying of the experiment.
    location = logged.artifact_location
    return Version.of(
        client.create_model_version(name, location, run.id, tags=tags, model_id=logged.model_id)
    )


def restore_files(registry: Registry, version: Version, packaging: Packaging, scratch: Path) -> None:
    """Upload a version's lost files to their old place, so that it keeps its number, verdict and aliases."""
    files = registry.files(version.number)
    folder = _save_in(packaging, files.artifact_uri, version.run_id, version.model_id, scratch)
    last = (folder / MLMODEL).rename(scratch / MLMODEL)  # It marks the files as complete, so it goes last.
    files.log_artifacts(str(folder))
    files.log_artifact(str(last))


def has_predictor(registry: Registry, version: Version, packaging: Packaging) -> bool:
    """Return whether the version has the code and signature of `packaging`. Its weights are not fetched."""
    files = registry.files(version.number)
    with tempfile.TemporaryDirectory() as scratch:
        stored = Model.load(files.download_artifacts(MLMODEL, scratch))
        [package] = Path(files.download_artifacts("code", scratch)).iterdir()
        return (
            stored.signature == signature_of(packaging)
            and (stored.metadata or {}).get("code") == packaging.metadata.get("code")
            and predictor_digest(package.glob("*.py")) == predictor_digest(packaging.files)
        )


def save_model_folder(packaging: Packaging, description: Model, folder: Path) -> None:
    """Write the model with its predictor's code, its signature and its pinned requirements."""
    sources = packaging.files
    # Python imports a name once, so versions with different code need different names to load side by side.
    package = f"predictor_{digest_of({file.name: file_digest(file) for file in sources})[:16]}"
    # The skinny one can serve a folder, and cannot open a database.
    server = "mlflow-skinny" if "exported_from" in packaging.metadata else "mlflow"
    versions = {
        name: version
        for each in [server, *packaging.libraries]
        for name, version in library_versions(each).items()
    }
    example = packaging.signature.example
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # It would be a user's row.
        code = Path(scratch) / package
        code.mkdir()
        (code / "__init__.py").touch()
        for file in sources:
            shutil.copyfile(file, code / file.name)
        mlflow.pyfunc.save_model(
            str(folder),
            mlflow_model=description,
            loader_module=f"{package}.{packaging.loader.rpartition('.')[2]}",
            code_paths=[str(code)],
            data_path=str(packaging.data),
            signature=signature_of(packaging),
            input_example=pd.DataFrame(example) if isinstance(example, dict) else example,
            model_config=packaging.serving or None,
            # Without a build's label, such as torch's +cpu, which PyPI does not have.
            pip_requirements=[f"{name}=={version.partition('+')[0]}" for name, version in versions.items()],
            metadata={"trainshed_format": FORMAT, **packaging.metadata},
        )


def signature_of(packaging: Packaging) -> ModelSignature:
    inputs, outputs = packaging.signature.inputs, packaging.signature.outputs
    return ModelSignature(_schema(inputs) if inputs else None, _schema(outputs))


def _schema(columns: dict[str, str]) -> Schema:
    return Schema([ColSpec(_type(kind), name) for name, kind in columns.items()])


def _type(kind: str) -> Any:
    if kind.endswith("[]"):
        return Array(DataType[kind.removesuffix("[]")])
    return AnyType() if kind == "any" else DataType[kind]


def _save_in(
    packaging: Packaging,
    location: str,
    run_id: str | None,
    model_id: str | None,
    scratch: Path,
) -> Path:
    description = Model(artifact_path=location, run_id=run_id, model_id=model_id, model_uuid=packaging.uuid)
    save_model_folder(packaging, description, scratch / "model")
    return scratch / "model"
