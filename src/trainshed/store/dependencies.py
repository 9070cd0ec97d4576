"""What a user's code turned out to read, kept beside its result like a build system's dependency file."""

import os
from collections.abc import Sequence
from pathlib import Path

from trainshed.store.atomic import read_json, write_json
from trainshed.store.code import library_versions
from trainshed.store.digests import digest_of, file_digest

FORMAT = 1
ABSENT = "absent"

# From "KIND SUBJECT" to a digest. The kinds are file, folder, listing (a folder's names alone) and library.
# A file's digest is followed by its stamp, so that an unchanged one is not read again.
Dependencies = dict[str, str]


def state_of(kind: str, subject: str, known: str = "") -> str:
    path = Path(subject)
    try:
        if kind == "library":
            return digest_of(library_versions(subject))
        if kind == "listing":
            return digest_of(sorted(each.name for each in path.iterdir() if each.name != "__pycache__"))
        if kind == "folder":
            files = sorted(file for file in path.rglob("*") if file.is_file())
            return digest_of([(str(file.relative_to(path)), _stamp(file)) for file in files])
        if not path.is_file():  # A pipe cannot be read twice.
            return ABSENT
        stamp = _stamp(path)
        return known if known.endswith(f" {stamp}") else f"{file_digest(path)} {stamp}"
    except OSError:
        return ABSENT


def content_digest(dependencies: Dependencies) -> str:
    """Digest what was read, wherever it lies."""
    return digest_of(sorted(map(_digest_in, dependencies.values())))


def write_dependencies(file: Path, dependencies: Dependencies, code_folders: Sequence[Path]) -> None:
    if dependencies:
        write_json(file, {"format": FORMAT, "bases": _bases(code_folders), "dependencies": dependencies})


def read_dependencies(file: Path) -> Dependencies:
    return dict(read_json(file).get("dependencies", {}))


def changed_dependencies(file: Path, code_folders: Sequence[Path]) -> list[str]:
    """Return the paths and libraries in `file` that are no longer as they were."""
    stored = read_json(file)
    moves = list(zip(stored.get("bases", []), _bases(code_folders), strict=False))
    changed = []
    for name, state in stored.get("dependencies", {}).items():
        kind, _, subject = name.partition(" ")
        places = [subject] if kind == "library" else _places(Path(subject), moves)
        changed += [each for each in places if _digest_in(state_of(kind, each, state)) != _digest_in(state)]
    return changed


def _places(path: Path, moves: list[tuple[str, str]]) -> list[str]:
    """Where the code would find it today. From a copy of the project, that may be the copy's own file."""
    moved = [Path(new, path.relative_to(old)) for old, new in moves if path.is_relative_to(old)]
    return [str(each) for each in dict.fromkeys([path, *moved]) if os.path.lexists(each)] or [str(path)]


def _bases(code_folders: Sequence[Path]) -> list[str]:
    return list(map(str, [Path.cwd(), *code_folders]))


def _digest_in(state: str) -> str:
    return state.partition(" ")[0]


def _stamp(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
