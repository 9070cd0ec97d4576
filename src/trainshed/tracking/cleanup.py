"""Deletes the old versions that never were champion, for `trainshed gc --challengers`."""

from datetime import UTC, datetime, timedelta

from trainshed.tracking.registry import Registry, all_registries, registry_lock
from trainshed.tracking.versions import Version


def delete_challengers(older_than: timedelta, dry_run: bool) -> list[str]:
    """Delete them with their files, and return their names."""
    registries, deleted = all_registries(), []
    places = [_place(registry, version) for registry in registries for version in registry.versions()]
    for registry in registries:
        with registry.local_lock(), registry_lock(registry.client, registry.name):
            aliased = registry.aliases().values()
            # The newest stays, or the next unchanged night would register it again.
            for version in registry.versions()[:-1]:
                is_old = datetime.now(UTC) - version.created >= older_than
                is_copied = places.count(_place(registry, version)) > 1  # As MLflow's "promote" does.
                if is_old and _never_won(version) and version.number not in aliased and not is_copied:
                    deleted.append(f"{registry.name}/{version.number}")
                    if not dry_run:
                        _delete(registry, version)
    return deleted


def _never_won(version: Version) -> bool:
    """Only a champion gets later scores, so they also show one that was chosen in MLflow's UI."""
    return bool(version.verdict) and not (version.won or version.promoted_by_hand or version.health_tags)


def _place(registry: Registry, version: Version) -> str:
    return registry.client.get_model_version_download_uri(registry.name, str(version.number))


def _delete(registry: Registry, version: Version) -> None:
    registry.files(version.number).delete_artifacts()  # First, so that a kill leaves nothing unlisted.
    registry.client.delete_model_version(registry.name, str(version.number))
