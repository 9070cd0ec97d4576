"""Content digests. A file is read again only when the file system says that it may have changed."""

import hashlib
import itertools
import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.home import cache_folder
from trainshed.events import Progress, emit

# Timestamps are as coarse as two seconds on some file systems, so a younger file may change unseen.
MIN_FILE_AGE_NS = 2_000_000_000

Stamped = tuple[str, str]  # A file's stamp (its size and times), and the digest that it had then.


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_of(value: Any) -> str:
    """Digest a value that JSON can hold."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def digest_of_items(items: Iterable[Any]) -> str:
    """Return `digest_of(list(items))`, without holding the list or its text."""
    digest, rest, separator = hashlib.sha256(b"["), iter(items), ""
    while chunk := list(itertools.islice(rest, 4096)):
        digest.update((separator + json.dumps(chunk, sort_keys=True)[1:-1]).encode())
        separator = ", "
    digest.update(b"]")
    return digest.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(file: Path | str) -> str:
    status = os.stat(file)  # noqa: PTH116
    # The change time reveals an edit that kept the size and put the modification time back.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def stamp_files(root: Path, names: Sequence[str], known: Mapping[str, Sequence[str]]) -> dict[str, Stamped]:
    """Return each file's stamp and digest. A file whose stamp is the one in `known` is not read."""
    stamped = {}
    for done, name in enumerate(names, 1):
        stamp = stamp_of(os.path.join(root, name))  # noqa: PTH118 - making a Path takes longer
        known_stamp, digest = known.get(name, ("", ""))
        if stamp != known_stamp:
            digest = file_digest(root / name)
            emit(Progress("checking files", done, len(names)))
        stamped[name] = (stamp, digest)
    return stamped


def cached_digests(root: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the digests of a user's files. They are cached from run to run."""
    cache_file = cache_folder() / "digests" / "v1" / f"{digest_of(str(root))}.json"
    known = {name: tuple(stamped) for name, stamped in read_json(cache_file).items()}
    cutoff = time.time_ns() - MIN_FILE_AGE_NS
    stamped = stamp_files(root, names, known)
    stable = {name: pair for name, pair in stamped.items() if int(pair[0].split(":")[2]) < cutoff}
    if not stable.items() <= known.items():
        write_json(cache_file, known | stable)
    return {name: digest for name, (_, digest) in stamped.items()}
