"""Finds the files that a table's paths mean, though the table was written elsewhere or by hand."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def files_near(root: Path, paths: Iterable[str]) -> list[str]:
    """Those that `paths` could mean from `root`. Only the folders that they name are listed."""
    wanted = defaultdict(set)
    for folder, name in map(posixpath.split, paths):
        wanted[folder].update({_loose(name), _as_number(name)})
    found = []
    for folder, names in wanted.items():
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(root / folder) as items:
            found += [
                posixpath.join(folder, item.name)
                for item in items
                if item.is_file()
                and not names.isdisjoint({*_spellings(item.name), _as_number(_stem(item.name)) or item.name})
            ]
    return sorted(found)


def match_files(paths: Collection[str], names: Collection[str]) -> dict[str, list[str]]:
    """The names that each path could mean. A path that means none is absent."""
    exact = set(paths) & set(names)
    whole, ends, numbered = defaultdict(list), defaultdict(list), defaultdict(list)
    for name in sorted(set(names) - exact):
        if number := _as_number(_stem(name)):
            numbered[number].append(name)
        for spelling in _spellings(name):
            whole[spelling].append(name)
            for _, end in _cuts(spelling):
                ends[end].append(name)

    meant = {path: [path] for path in exact}
    longer = {}
    for path in sorted(set(paths) - exact):
        if found := whole.get(_loose(path)) or ends.get(_loose(path)) or numbered.get(_as_number(path)):
            meant[path] = found
        elif cut := next((cut for cut in _cuts(_loose(path)) if cut[1] in whole), None):
            longer[path] = cut
    # Only one folder can have been the source. Else other/1.jpg would lend its label to photos/1.jpg.
    for source, _ in Counter(start for start, _ in longer.values()).most_common(1):
        meant |= {path: whole[end] for path, (start, end) in longer.items() if start == source}
    return meant


def _loose(path: str) -> str:
    """Windows and macOS ignore case, and macOS writes accents decomposed."""
    return unicodedata.normalize("NFC", path).casefold()


def _as_number(name: str) -> str:
    """A spreadsheet saves the id 007 as 7, and pandas as 7.0. Empty for what is no number."""
    number = re.fullmatch(r"0*(\d+)(?:\.0+)?", name)
    return number[1] if number else ""


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _spellings(name: str) -> set[str]:
    return {_loose(name), _loose(posixpath.splitext(name)[0])}


def _cuts(path: str) -> Iterator[tuple[str, str]]:
    """At each slash, from the left."""
    return ((path[:place], path[place + 1 :]) for place, letter in enumerate(path) if letter == "/")
