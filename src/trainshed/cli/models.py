"""`trainshed models` and `trainshed promote`: list the registered versions, and choose the champion."""

import json
import shlex
import sys
from argparse import Namespace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from trainshed.addresses import running_services
from trainshed.cli.printing import print_rows
from trainshed.deployments.servers import configure_environment
from trainshed.errors import InputError

if TYPE_CHECKING:
    from trainshed.tracking.registry import Registry

SHORT_DIGEST_LENGTH = 12
HEADINGS = ["name", "version", "alias", "score", "data", "created", "last verdict, and any promotion by hand"]


def models_command(options: Namespace) -> None:
    configure_environment()
    from trainshed.tracking.history import History  # MLflow reads the environment.
    from trainshed.tracking.registry import all_registries, find_registry

    registries = [find_registry(options.name)] if options.name else all_registries()
    versions = [version for registry in registries for version in _describe(registry)]
    if options.json:
        print(json.dumps({"versions": versions}))
    elif versions:
        waiting = {registry.name: History(registry).waiting_version() for registry in registries}
        rows = [HEADINGS, *(_as_row(each, each["version"] == waiting[each["name"]]) for each in versions)]
        print_rows(rows if options.name else [row[:-1] for row in rows])
        print("\nVersions are scored on their own test sets, so compare only rows with the same data.")
    else:
        print("No version is registered yet. Start with: trainshed run train/digits")


def promote_command(options: Namespace) -> None:
    configure_environment()
    from trainshed.tracking.registry import find_registry, find_version

    registry = find_registry(options.name)
    version = find_version(registry, options.version)
    previous = registry.promote(version)
    if previous == version:
        print(f"{registry.name} version {version} is the champion already.")
        return
    print(f"{registry.name} version {version} is now the champion.")
    if previous:
        print(f"To go back: {shlex.join(['trainshed', 'promote', registry.name, str(previous)])}")
    _announce(registry.name, version, previous)


def _announce(name: str, version: int, previous: int | None) -> None:
    """Send the promotion's event if a server is running to hear it. A rollback must not need Prefect."""
    from prefect.settings import get_current_settings

    if get_current_settings().api.url or running_services():
        from trainshed.deployments.connection import prefect_api
        from trainshed.runtime.prefect_runs import announce_promotion

        try:
            with prefect_api(meanwhile=lambda: None):
                announce_promotion(name, version, previous, "promoted by hand")
        except InputError as error:
            print(f"warning: No event was sent. {error}", file=sys.stderr)


def _describe(registry: "Registry") -> list[dict[str, Any]]:
    aliases = registry.aliases()
    return [
        {
            "name": registry.name,
            "version": version.number,
            "aliases": sorted(alias for alias, number in aliases.items() if number == version.number),
            "metric": version.metric,
            "score": version.score,
            "data_digest": version.data_digest,
            "source": version.source,
            "created": version.created.isoformat(timespec="seconds"),
            "verdict": version.verdict,
            "held": [] if aliases.get("champion") == version.number else version.held,
            "scores": [each.model_dump(mode="json", exclude={"format"}) for each in version.score_history],
            "refit_of": version.refit_of,
            "gate": version.comparison and version.comparison.model_dump(),
            "promoted_by_hand": version.promoted_by_hand,
            "mlflow_run_id": version.run_id,
        }
        for version in reversed(registry.versions())
    ]


def _as_row(version: dict[str, Any], is_waiting: bool) -> list[str]:
    def local(moment: str) -> str:
        return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"

    by_hand = version["promoted_by_hand"] and f"promoted by hand on {local(version['promoted_by_hand'])}"
    hold = "held" if is_waiting else "was held"
    return [
        version["name"],
        str(version["version"]),
        ", ".join([*version["aliases"], hold] if version["held"] else version["aliases"]),
        _scores(version),
        (version["data_digest"] or "")[:SHORT_DIGEST_LENGTH],
        local(version["created"]),
        "; ".join(filter(None, [version["verdict"], by_hand])),
    ]


def _scores(version: dict[str, Any]) -> str:
    """Return the version's score when it was registered, and its latest score if that differs."""
    if version["refit_of"]:
        return f"as version {version['refit_of']}, refitted"
    if version["score"] is None:
        return ""
    text = f"{version['metric']} {version['score']:.4f}"
    last = version["scores"][-1] if version["scores"] else None
    if not last or last["metric"] != version["metric"] or last["score"] is None:
        return text
    if round(last["score"], 4) != version["score"]:
        text += f", {'degraded to' if last['degraded'] else 'last'} {last['score']:.4f}"
    return text
