"""Puts a version's files into the registry."""

import json
import tempfile
from pathlib import Path

from mlflow.exceptions import MlflowException
from mlflow.models import Model

from trainshed.problems import Packaging
from trainshed.records import Scores
from trainshed.tracking.model_folder import FORMAT, save_model_folder, signature_of
from trainshed.tracking.predictors import predictor_digest
from trainshed.tracking.registry import DESCRIPTION, Registry
from trainshed.tracking.run import TrackedRun
from trainshed.tracking.versions import IDENTITY_TAG, MODEL_ID_TAG, Version, as_stored


def add_version(
    run: TrackedRun, name: str, packaging: Packaging, scores: Scores, tags: dict[str, str], scratch: Path
) -> Version:
    client = run.client
    logged = client.create_logged_model(run.experiment_id, "model", run.id)
    folder = _packed(packaging, scores, logged.artifact_location, run.id, logged.model_id, scratch)
    client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    identity = {**tags, MODEL_ID_TAG: logged.model_id, "trainshed.format": str(FORMAT)}
    tags = {
        as_stored(IDENTITY_TAG): json.dumps(identity, ensure_ascii=False),
        **{key: f"{value:.4f}" for key, value in scores.metrics.items()},
    }
    # The folder itself and not models:/ID, so that the version outlives a tidying of the experiment.
    return Version.of(
        client.create_model_version(
            name,
            logged.artifact_location,
            run.id,
            tags=tags,
            model_id=logged.model_id,
        )
    )


def restore_files(
    registry: Registry, version: Version, packaging: Packaging, scores: Scores, scratch: Path
) -> None:
    """In their old place, so that the version keeps its number, its verdict and its aliases."""
    files = registry.files(version.number)
    folder = _packed(packaging, scores, files.artifact_uri, version.run_id, version.model_id, scratch)
    last = (folder / DESCRIPTION).rename(scratch / DESCRIPTION)  # It stands for all, so it goes last.
    files.log_artifacts(str(folder))
    files.log_artifact(str(last))


def has_predictor(registry: Registry, version: Version, packaging: Packaging) -> bool:
    """Whether the version's code and signature are those of `packaging`. Its weights are not fetched."""
    files = registry.files(version.number)
    with tempfile.TemporaryDirectory() as scratch:
        signature = Model.load(files.download_artifacts(DESCRIPTION, scratch)).signature
        [package] = Path(files.download_artifacts("code", scratch)).iterdir()
        return bool(signature == signature_of(packaging)) and (
            predictor_digest(package) == predictor_digest(packaging.code)
        )


def _packed(
    packaging: Packaging, scores: Scores, place: str, run_id: str | None, model_id: str | None, scratch: Path
) -> Path:
    description = Model(artifact_path=place, run_id=run_id, model_id=model_id)
    save_model_folder(packaging, scores.serving, description, scratch / "model")
    return scratch / "model"
