"""`trainshed gc`: frees cache entries by age or by total size."""

import json
import re
from argparse import Namespace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import ByteSize, TypeAdapter, ValidationError
from rich.filesize import decimal

from trainshed.cache.gc import CacheItem, GcResult, collect
from trainshed.cache.home import cache_folder
from trainshed.cli.printing import print_rows
from trainshed.deployments.servers import configure_environment
from trainshed.errors import InputError
from trainshed.formatting import parse_duration, printable

DEFAULT_AGE = timedelta(days=30)


def gc_command(options: Namespace) -> None:
    size = None if options.max_size is None else _parse_size(options.max_size)
    age = None if options.older_than is None else _parse_age(options.older_than)
    collection = collect(DEFAULT_AGE if age is None and size is None else age, size, options.dry_run)
    version_age = DEFAULT_AGE if age is None else age
    versions = _delete_challengers(version_age, options.dry_run) if options.challengers else []
    if options.json:
        print(json.dumps(_as_json(collection, options.dry_run) | {"deleted_versions": versions}))
        return
    _print_collection(collection, options.dry_run)
    if options.challengers:
        verb = "Would delete" if options.dry_run else "Deleted"
        names = ", ".join(versions) or "none"
        print(printable(f"{verb} the challengers older than {options.older_than or '30d'}: {names}."))


def _delete_challengers(age: timedelta, dry_run: bool) -> list[str]:
    configure_environment()
    from trainshed.tracking.cleanup import delete_challengers  # Imports MLflow, which reads the environment.

    return delete_challengers(age, dry_run)


def _parse_age(typed: str) -> timedelta:
    # 6m may be meant as months, and would then empty the cache.
    age = None if typed.strip().lower().endswith("m") else parse_duration("0s" if typed == "0" else typed)
    if age is None:
        raise InputError(f"--older-than {typed} should be a number and min, h, d or w, such as 30d.")
    return age


def _parse_size(typed: str) -> int:
    try:
        if typed == "0" or re.fullmatch(r"[\d.]+ ?([kmgt]i?b?|b)", typed.strip(), re.IGNORECASE):
            return int(TypeAdapter(ByteSize).validate_python(typed))
    except ValidationError:
        pass
    raise InputError(f"--max-size {typed} should be a number and a unit, such as 20GB or 500MB.")


def _as_json(collection: GcResult, dry_run: bool) -> dict[str, Any]:
    return {
        "dry_run": dry_run,
        "removed": [
            {
                "name": each.name,
                "bytes": each.size,
                "last_used": _last_use(each).isoformat(timespec="seconds"),
            }
            for each in collection.removed
        ],
        "freed_bytes": _total(collection.removed),
        "kept_bytes": _total(collection.kept),
        "in_use_bytes": _total(collection.in_use),
    }


def _print_collection(collection: GcResult, dry_run: bool) -> None:
    print_rows(
        [
            (each.name, decimal(each.size), f"last used {_last_use(each).astimezone():%Y-%m-%d %H:%M}")
            for each in collection.removed
        ]
    )
    freed, left = decimal(_total(collection.removed)), decimal(_total(collection.kept))
    print(f"{'Would free' if dry_run else 'Freed'} {freed} of {cache_folder()}, which leaves {left}.")
    if collection.in_use:
        print(f"Live runs are using {decimal(_total(collection.in_use))} of that.")


def _total(stored: list[CacheItem]) -> int:
    return sum(each.size for each in stored)


def _last_use(stored: CacheItem) -> datetime:
    return datetime.fromtimestamp(stored.last_used, UTC)
