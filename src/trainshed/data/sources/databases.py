"""Reads the rows of `data.query` from a database, in chunks, and digests them whatever their order."""

import base64
import hashlib
import json
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of
from trainshed.cache.home import cache_folder
from trainshed.credentials import hash_secrets, redact
from trainshed.data.formats.limits import Limits
from trainshed.data.locations import Location
from trainshed.data.sources.mirrors import FETCHED
from trainshed.data.sources.urls import DownloadFailed
from trainshed.errors import InputError
from trainshed.events import Progress, check_cancelled, emit, warn

if TYPE_CHECKING:
    from sqlalchemy import Connection

CHUNK_ROWS = 5000
EXTRAS = {"psycopg": "in trainshed's folder, `pip install '.[postgres]'`"}


def query_digest(location: Location) -> str:
    """Return the digest of the query's rows. It runs the query, since nothing else shows a change."""
    if known := (FETCHED.get() or {}).get(location.text):
        return known
    try:
        return _digest(_lines(location))
    except DownloadFailed as error:
        if not location.offline or not (last := read_json(_memo(location)).get("digest")):
            raise InputError(str(error)) from None
        warn(f"{error} With data.offline=true, the last download is used.")
        return str(last)


def fetch_rows(location: Location, file: Path, limits: Limits) -> str:
    """Write the rows as JSON Lines, and return their digest."""
    with file.open("wb") as out:

        def written() -> Iterator[bytes]:
            for line in _lines(location):
                out.write(line)
                limits.check_unpacked(str(location), out.tell())
                yield line

        digest = _digest(written())
    if not file.stat().st_size:
        raise InputError(f"data.query gives no rows from {location}.")
    write_json(_memo(location), {"digest": digest})
    if (fetched := FETCHED.get()) is not None:
        fetched[location.text] = digest
    return digest


def _memo(location: Location) -> Path:
    name = digest_of([hash_secrets(location.text), hash_secrets(location.query)])
    return cache_folder() / "queries" / "v1" / f"{name}.json"


def _digest(lines: Iterator[bytes]) -> str:
    """Add the rows' hashes up. A sum has no order, and unlike XOR it counts a row that comes twice."""
    total = sum(int.from_bytes(hashlib.sha256(line).digest()) for line in lines)
    return f"{total % 2**256:064x}"


def _lines(location: Location) -> Iterator[bytes]:
    import sqlalchemy  # Slow to import, and few runs need it.

    encoder, done = json.JSONEncoder(default=_plain), 0
    with _connected(location) as connection:
        try:
            # With no parameters, a % or a colon in the query is the query's own.
            result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(
                location.query
            )
            names = list(result.keys())
            if twice := [name for name in names if names.count(name) > 1]:
                raise InputError(f"data.query gives two columns called {twice[0]}. Rename one with AS.")
            for chunk in result.partitions(CHUNK_ROWS):
                for row in chunk:
                    yield f"{encoder.encode(dict(zip(names, row, strict=True)))}\n".encode()
                check_cancelled()
                emit(Progress("reading rows", done := done + len(chunk), None))
        except sqlalchemy.exc.SQLAlchemyError as error:
            raise InputError(f"data.query fails in {location}: {_cause(error)}") from None


@contextmanager
def _connected(location: Location) -> Iterator["Connection"]:
    """Yield a connection that commits nothing, and that cannot write where the database can see to that."""
    import sqlalchemy

    url = sqlalchemy.make_url(location.text)
    if url.get_backend_name() == "sqlite":  # Else a mistyped path would make an empty database.
        if not Path(url.database or "").is_file():
            raise InputError(f"{location} does not exist.")
        address = f"file:{quote(os.fsencode(str(url.database)))}"
        url = url.set(database=address).update_query_dict({"mode": "ro", "uri": "true"})
    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    except ModuleNotFoundError as error:
        advice = EXTRAS.get(str(error.name), f"install the package that has {error.name}")
        raise InputError(f"{location} needs a driver: {advice}.") from None
    try:
        connection = engine.connect()
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise DownloadFailed(f"{location} cannot be opened: {_cause(error)}") from None
    with connection:
        if url.get_backend_name() == "postgresql":
            connection.execution_options(postgresql_readonly=True)
        yield connection


def _plain(cell: Any) -> str:
    return base64.b64encode(cell).decode() if isinstance(cell, bytes | memoryview) else str(cell)


def _cause(error: Exception) -> str:
    return textwrap.shorten(redact(str(getattr(error, "orig", error))), 300).rstrip(".") + "."
