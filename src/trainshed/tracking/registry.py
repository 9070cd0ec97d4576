"""MLflow's model registry: the versions and aliases of a model, and the lock under which aliases move."""

import json
import random
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from trainshed.cache.atomic import read_json
from trainshed.cache.digests import digest_of
from trainshed.cache.locks import abandoned_markers, run_marker, waiting_for
from trainshed.credentials import redact
from trainshed.errors import InputError, RunError, list_some, suggest
from trainshed.events import check_cancelled
from trainshed.gate.names import fits_in_a_uri, normalize_name
from trainshed.gate.records import Health, Verdict, VerdictBasis, as_markdown
from trainshed.problems.registered import RegisteredModel
from trainshed.tracking.client import all_pages, mlflow_store_name, open_client
from trainshed.tracking.retries import Retrier
from trainshed.tracking.versions import (
    BASIS_TAG,
    BY_HAND_TAG,
    COMPARISON_TAG,
    DIGEST_TAG,
    HEALTH_TAG,
    MAX_TAG_LENGTH,
    VERDICT_TAG,
    Version,
    stored_key,
)

ANNOUNCED_TAG = "trainshed.after_promotion"
LOCK_TAG_PREFIX = "trainshed.turn."
# The lock is held for a few calls, so another home's tag that stays this long has lost its process.
LOCK_EXPIRY_SECONDS = 60

MLMODEL = "MLmodel"
FILES_ARE_GONE = "are gone from MLflow. The command that trained it puts them back."


@dataclass(frozen=True)
class Registry:
    """One registered model."""

    client: MlflowClient
    name: str  # `register.name` allows no quotes.

    def versions(self) -> list[Version]:
        """Return all versions, the oldest first."""
        found = all_pages(self.client.search_model_versions, f"name = '{self.name}'")
        return sorted(map(Version.of, found), key=lambda version: version.number)

    def version(self, number: int) -> Version:
        return Version.of(self.client.get_model_version(self.name, str(number)))

    def find(self, digest: str) -> list[Version]:
        """Return the versions of the model with this digest. A refit is never the gate's to decide on."""
        return [each for each in self.versions() if each.tags.get(DIGEST_TAG) == digest and not each.refit_of]

    def aliases(self) -> dict[str, int]:
        found = self.client.get_registered_model(self.name).aliases
        return {alias: int(version) for alias, version in found.items()}

    def champion(self) -> int | None:
        return self.aliases().get("champion")

    def tested_champion(self) -> int | None:
        champion = self.champion()
        return champion and self.tested_version(champion)

    def tested_version(self, number: int) -> int:
        """Return the version that stands for this one in a comparison: for a refit, its original."""
        original = self.version(number).refit_of
        is_there = original and original in (each.number for each in self.versions())
        return original if original and is_there and self.has_files(original) else number

    def settled_version(self, number: int) -> Version:
        """Return a version with its verdict, which a run that has just moved the alias has yet to store."""
        if (version := self.version(number)).verdict:
            return version
        with registry_lock(self.client, self.name):
            return self.version(number)

    def files(self, version: int) -> ArtifactRepository:
        uri = self.client.get_model_version_download_uri(self.name, str(version))
        store = get_artifact_repository(uri, tracking_uri=self.client.tracking_uri)
        return cast(ArtifactRepository, Retrier(store, "MLflow's artifact store"))

    def has_files(self, version: int) -> bool:
        """Return whether its files exist. `mlflow gc` removes a deleted model's, and leaves its version."""
        return any(file.path == MLMODEL for file in self.files(version).list_artifacts())

    def fetch(self, version: int, scratch: Path) -> RegisteredModel:
        """Download the version into `scratch`."""
        uri = self.client.get_model_version_download_uri(self.name, str(version))
        try:
            folder = download_artifacts(
                uri, dst_path=str(scratch / "download"), tracking_uri=self.client.tracking_uri
            )
            return RegisteredModel(Path(folder).rename(scratch / str(version)))
        except (MlflowException, FileNotFoundError) as error:
            cause = f"cannot be fetched: {error}" if self.has_files(version) else FILES_ARE_GONE
            raise RunError(redact(f"The files of {self.name}/{version} {cause}")) from None

    def input_schema(self, version: int) -> list[dict[str, Any]]:
        """Return the model's input columns. Downloads only the MLmodel file."""
        if not self.has_files(version):
            raise RunError(f"The files of {self.name}/{version} {FILES_ARE_GONE}")
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(self.files(version).download_artifacts(MLMODEL, scratch))
            return RegisteredModel(file.parent).inputs

    def report(self, version: Version, name: str) -> dict[str, Any]:
        """Read a JSON artifact of the version's run. One that is gone reads as empty."""
        with tempfile.TemporaryDirectory() as scratch, suppress(MlflowException, OSError):
            return read_json(Path(self.client.download_artifacts(version.run_id or "", name, scratch)))
        return {}

    def local_lock(self) -> AbstractContextManager[None]:
        """Return the lock that lets one run of this home at a time register this name."""
        return waiting_for(f"register/{digest_of(self.name)}", "waiting for a run that registers this name")

    def apply_verdict(self, seen: Version, verdict: Verdict, basis: VerdictBasis) -> bool:
        """Store a verdict and move the alias. Return False if the champion or the verdict has changed."""
        version = seen.number
        with registry_lock(self.client, self.name):
            if (self.champion(), self.version(version).basis) != (basis.champion, seen.basis):
                return False
            if seen.won and seen.basis:  # Its earlier promotion stays in the champion's history.
                self.record_health(version, seen.basis.health)
            # The verdict goes first and comes back last, so the next run finishes what a kill cuts short.
            if seen.verdict:
                self.client.delete_model_version_tag(self.name, str(version), VERDICT_TAG)
            if verdict.alias:
                self._set_alias(verdict.alias, version)
            description = as_markdown(self.name, version, verdict.text, verdict.comparison, verdict.held)
            self.client.update_model_version(self.name, str(version), description)
            comparison = verdict.comparison and verdict.comparison.model_dump()
            self._tag(version, COMPARISON_TAG, json.dumps(comparison))
            self._tag(version, BASIS_TAG, basis.model_dump_json())
            self._tag(version, VERDICT_TAG, verdict.text)
        return True

    def record_health(self, version: int, health: Health) -> None:
        """Append a score to the version's history."""
        texts, line = self.version(version).health_tags, f"{health.model_dump_json()}\n"
        if not texts or len(texts[-1] + line) > MAX_TAG_LENGTH:
            texts.append("")
        self._tag(version, f"{HEALTH_TAG}{len(texts):04}", texts[-1] + line)

    def promote(self, version: int) -> int | None:
        """Make the version champion by hand, and return the champion before it."""
        with registry_lock(self.client, self.name):
            previous = self.champion()
            if previous != version:
                self._set_alias("champion", version)
                self._tag(version, BY_HAND_TAG, datetime.now(UTC).isoformat(timespec="seconds"))
                for overruled in filter(None, (version, previous)):  # Or a later run would decide on it.
                    if not self.version(overruled).verdict:
                        self._tag(
                            overruled, VERDICT_TAG, f"not judged: version {version} was promoted by hand"
                        )
        return previous

    def last_announced(self) -> int | None:
        """Return the champion that `hooks.after_promotion` last saw: 0 for none, and None if it never ran."""
        text = self.client.get_registered_model(self.name).tags.get(ANNOUNCED_TAG)
        return int(json.loads(text)["version"]) if text else None

    def record_announced(self, version: int) -> None:
        self.client.set_registered_model_tag(
            self.name, ANNOUNCED_TAG, json.dumps({"format": 1, "version": version})
        )

    def _set_alias(self, alias: str, version: int) -> None:
        self.client.set_registered_model_alias(self.name, alias, str(version))
        if alias == "champion" and self.aliases().get("challenger") == version:
            self.client.delete_registered_model_alias(self.name, "challenger")

    def _tag(self, version: int, key: str, value: str) -> None:
        self.client.set_model_version_tag(self.name, str(version), stored_key(key), value)


@contextmanager
def registry_lock(client: MlflowClient, name: str) -> Iterator[None]:
    """Lock a model's aliases against other runs, on any machine.

    MLflow has no compare-and-set. Each run sets a tag and then looks for others, so of two runs at once at
    least one sees the other and backs off.
    """
    store = f"{name} in {mlflow_store_name(client)}"
    first_seen: dict[str, float] = {}
    while True:
        for killed in abandoned_markers(store):
            client.delete_registered_model_tag(name, LOCK_TAG_PREFIX + killed)
        with run_marker(store) as marker:
            ours = LOCK_TAG_PREFIX + marker
            client.set_registered_model_tag(name, ours, "moving an alias")
            try:
                others = {
                    tag for tag in client.get_registered_model(name).tags if tag.startswith(LOCK_TAG_PREFIX)
                }
                if not (others := others - {ours}):
                    yield
                    return
            finally:
                client.delete_registered_model_tag(name, ours)
        for tag in others:
            if time.monotonic() - first_seen.setdefault(tag, time.monotonic()) > LOCK_EXPIRY_SECONDS:
                client.delete_registered_model_tag(name, tag)
        time.sleep(random.uniform(0.05, 1))
        check_cancelled()


def all_registries() -> list[Registry]:
    client = open_client()
    names = sorted(model.name for model in all_pages(client.search_registered_models))
    return [Registry(client, name) for name in names if fits_in_a_uri(name)]


def find_registry(name: str) -> Registry:
    # As it is typed first: another tool may have registered it with its accents apart.
    for spelling in dict.fromkeys([name, normalize_name(name)] if fits_in_a_uri(name) else []):
        registry = Registry(open_client(), spelling)
        try:
            registry.aliases()
            return registry
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
    names = [each.name for each in all_registries()]
    raise InputError(f"There is no registered model {name}. {suggest(name, names)}")


def find_version(registry: Registry, wanted: str) -> int:
    """Return the number of the version that a user named by its number or an alias."""
    wanted = re.sub(r"^v(?=\d+$)", "", wanted)  # MLflow allows no such alias.
    aliases, versions = registry.aliases(), [version.number for version in reversed(registry.versions())]
    version = int(wanted) if wanted.isdecimal() else aliases.get(wanted, 0)
    if version not in versions:
        name = registry.name
        others = [*(f"{name}@{each}" for each in aliases), *(f"{name}/{each}" for each in versions)]
        lacking = f"version {wanted}" if wanted.isdecimal() else wanted
        raise InputError(f"{name} has no {lacking}. There is: {list_some(others, 5) or 'nothing'}.")
    return version


def find_registered(typed: str) -> tuple[Registry, int]:
    """Resolve NAME, which means its champion, or NAME/VERSION or NAME@ALIAS as in MLflow."""
    parts = re.fullmatch(r"(?:models:/)?([^/@]+)(?:/(\d+)|@([\w-]+))?", typed)
    if parts is None or not fits_in_a_uri(parts[1]):
        raise InputError(f"{typed} does not name a model. Write NAME, NAME/VERSION or NAME@ALIAS.")
    registry = find_registry(parts[1])
    return registry, find_version(registry, parts[2] or parts[3] or "champion")
