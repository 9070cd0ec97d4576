"""Lists the files of a folder that count as data."""

import os
from collections.abc import Iterator
from pathlib import Path

from trainshed.store.home import home

LITTER = {
    *("__macosx", "icon\r", "__pycache__", "@eadir"),
    *("desktop.ini", "thumbs.db", "ehthumbs.db", "$recycle.bin", "system volume information"),
    "lost+found",
}


def is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def list_files(root: Path) -> list[str]:
    """Relative names. Links are followed; hidden files and what desktops leave behind are not listed."""
    return list_tree(root)[0]


def list_tree(root: Path) -> tuple[list[str], list[str]]:
    """The files, and the folders in which nothing is listed."""
    names = sorted(_walk(root, "", {home().resolve()}))
    return [name for name in names if name[-1] != "/"], [name[:-1] for name in names if name[-1] == "/"]


def _walk(folder: Path, prefix: str, not_again: set[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in not_again:  # A link back to a parent, or our own home inside the user's folder.
        return
    is_empty = True
    with os.scandir(folder) as items:
        for item in items:
            if is_ignored(item.name):
                continue
            is_empty = False
            if Path(item).is_dir() if item.is_symlink() else item.is_dir():  # Only Path's survives a loop.
                yield from _walk(Path(item.path), f"{prefix}{item.name}/", not_again | {real})
            elif item.is_symlink() or item.is_file():  # A broken link is listed, so that it is reported.
                yield prefix + item.name
    if is_empty and prefix:
        yield prefix
