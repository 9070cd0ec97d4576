"""A cache entry: one task's result, in a folder that is staged, renamed into place and checked before use."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import Stamped, digest_of, stamp_files, stamp_of
from trainshed.cache.home import cache_folder
from trainshed.cache.keys import Parts

FORMAT = 1
MANIFEST = "entry.json"

_digested: dict[Path, dict[str, Stamped]] = {}  # What `digest_output` found, by staging folder.


class Entry:
    """The location of one task's result for one key, whether or not it is stored yet."""

    def __init__(self, task: str, parts: Parts, code_folders: Sequence[Path] = ()) -> None:
        self.task = task
        self.parts = parts
        self.code_folders = code_folders
        self.name = f"{task}/{digest_of([FORMAT, task, parts])[:32]}"
        self.folder = cache_folder() / self.name
        # The next attempt at the same key resumes from these.
        self.checkpoints = self.folder.with_suffix(".checkpoints")

    def read(self) -> dict[str, Any] | None:
        """Return the content that was committed, or None if any of the entry is missing or damaged."""
        manifest = read_json(self.folder / MANIFEST)
        if manifest.pop("checksum", None) != digest_of(manifest):
            return None
        content: dict[str, Any] = manifest["content"]
        files = manifest["files"]
        try:
            found = stamp_files(self.folder, list(files), files)
        except OSError:
            return None
        if any(found[name][1] != digest for name, (_, digest) in files.items()):
            return None
        # A copied home, or a hard link made or removed, changes the stamps. Store them, so as to hash once.
        if any(found[name][0] != stamp for name, (stamp, _) in files.items()):
            with suppress(OSError):
                _write_manifest(self.folder, manifest | {"files": found})
        return content

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty folder to work in. The caller holds the entry's lock."""
        staged = self.folder.with_suffix(".partial")
        shutil.rmtree(staged, ignore_errors=True)  # Left by a killed run.
        staged.mkdir(parents=True)
        _digested[staged] = {}
        try:
            yield staged
        finally:
            del _digested[staged]
            shutil.rmtree(staged, ignore_errors=True)

    def commit(self, staged: Path, content: dict[str, Any]) -> None:
        """Move a staged folder into place, with `content` and the digests of its files."""
        names = [path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file()]
        manifest = {
            "format": FORMAT,
            "key": self.parts,
            "files": stamp_files(staged, names, _digested.get(staged, {})),
            "content": content,
        }
        _write_manifest(staged, manifest)
        shutil.rmtree(self.folder, ignore_errors=True)
        staged.rename(self.folder)
        self.discard_checkpoints()

    def discard_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)


def digest_output(file: Path) -> str:
    """Digest a large file that a task has finished writing, so that the commit need not read it again."""
    stamped = stamp_files(file.parent, [file.name], {})
    _digested.get(file.parent, {}).update(stamped)
    return stamped[file.name][1]


def link_output(stored: Path, file: Path) -> bool:
    """Hard-link a file of a committed entry into a staging folder, if it is intact. Return whether it was."""
    known = read_json(stored.parent / MANIFEST).get("files", {})
    try:
        _, digest = stamp_files(stored.parent, [stored.name], known)[stored.name]
        if digest != known[stored.name][1]:
            return False
        file.unlink(missing_ok=True)
        file.hardlink_to(stored)
    except (KeyError, OSError):  # It is unfinished or gone, or this file system has no links.
        return False
    _digested.get(file.parent, {})[file.name] = stamp_of(file), digest
    return True


def file_digests(folder: Path) -> dict[str, str]:
    """Return the digests of the files that were committed to an entry's folder."""
    return {name: digest for name, (_, digest) in read_json(folder / MANIFEST)["files"].items()}


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_json(folder / MANIFEST, manifest | {"checksum": digest_of(manifest)})
