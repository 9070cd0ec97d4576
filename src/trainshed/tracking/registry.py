"""The versions of one registered model."""

from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from trainshed.problems import Packaging
from trainshed.records import Scores
from trainshed.tracking.model_folder import FORMAT, save_model_folder

DIGEST_TAG = "trainshed.model_digest"
MODEL_ID_TAG = "trainshed.model_id"
VERDICT_TAG = "trainshed.verdict"


@dataclass(frozen=True)
class Version:
    number: int
    model_id: str | None
    judged: bool

    @classmethod
    def of(cls, version: ModelVersion) -> "Version":
        # MLflow gives the number as text or as an integer, by call.
        return cls(int(version.version), version.tags.get(MODEL_ID_TAG), VERDICT_TAG in version.tags)


@dataclass(frozen=True)
class Registry:
    client: MlflowClient
    experiment_id: str
    run_id: str
    name: str

    def find(self, digest: str) -> Version | None:
        # `register.name` allows no quotes.
        found = self.client.search_model_versions(f"name = '{self.name}' and tag.`{DIGEST_TAG}` = '{digest}'")
        return min(map(Version.of, found), key=lambda version: version.number, default=None)

    def champion(self) -> int | None:
        version = self.client.get_registered_model(self.name).aliases.get("champion")
        return None if version is None else int(version)

    def add(self, packaging: Packaging, digest: str, scores: Scores, scratch: Path) -> Version:
        logged = self.client.create_logged_model(self.experiment_id, "model", self.run_id)
        description = Model(
            artifact_path=logged.artifact_location, run_id=self.run_id, model_id=logged.model_id
        )
        save_model_folder(packaging, scores.serving, description, scratch / "model")
        self.client.log_model_artifacts(logged.model_id, str(scratch / "model"))
        self.client.finalize_logged_model(logged.model_id, "READY")
        try:
            self.client.create_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags = {
            DIGEST_TAG: digest,
            MODEL_ID_TAG: logged.model_id,
            "trainshed.format": FORMAT,
            **{key: f"{value:.4f}" for key, value in scores.metrics.items()},
        }
        # The folder itself and not models:/ID, so that the version outlives a tidying of the experiment.
        version = self.client.create_model_version(
            self.name, logged.artifact_location, self.run_id, tags=tags, model_id=logged.model_id
        )
        return Version.of(version)

    def judge(self, version: int, alias: str | None, verdict: str) -> None:
        if alias:
            self.client.set_registered_model_alias(self.name, alias, str(version))
        # Last, so that a version whose run was killed before here is judged by the next.
        self.client.set_model_version_tag(self.name, str(version), VERDICT_TAG, verdict)
