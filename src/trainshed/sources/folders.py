"""Lists the files of a folder that count as data."""

import os
from collections.abc import Iterator
from pathlib import Path

from trainshed.store.home import home

LITTER = {"__macosx", "__pycache__", "desktop.ini", "thumbs.db", "@eadir"}


def list_files(root: Path) -> list[str]:
    """Relative names. Links are followed; hidden files and what desktops leave behind are not listed."""
    return sorted(_walk(root, "", {home().resolve()}))


def _walk(folder: Path, prefix: str, not_again: set[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in not_again:  # A link back to a parent, or our own home inside the user's folder.
        return
    with os.scandir(folder) as items:
        for item in items:
            if item.name.startswith(".") or item.name.lower() in LITTER:
                continue
            if item.is_dir():
                yield from _walk(Path(item.path), f"{prefix}{item.name}/", not_again | {real})
            elif item.is_file() or item.is_symlink():  # A broken link is listed, so that it is reported.
                yield prefix + item.name
