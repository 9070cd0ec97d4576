"""Tells a full disk from other failures. Each library reports it in its own way, and some only crash."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.errors import InputError, Outage, Pruned
from trainshed.store.home import home

FULL = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")
NEXT_TO_NOTHING = 2**16


@contextmanager
def explaining_a_full_disk(folder: Path) -> Iterator[None]:
    """Use it inside any block that removes half-written files, since that frees space again."""
    try:
        yield
    except (Outage, Pruned):
        raise
    except Exception as error:
        size, _, free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists()))
        is_full = size and free < NEXT_TO_NOTHING  # Some network file systems give no figures at all.
        if not FULL.search(str(error)) and (not is_full or isinstance(error, InputError)):
            raise
        raise Outage(
            f"A disk is full, and {free / 1e6:,.0f} MB are free under {home()}. Make room there, or else "
            "under TMPDIR, and repeat the command. `trainshed gc --older-than 7d` frees old results."
        ) from error
