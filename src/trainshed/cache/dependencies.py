"""Records the files and libraries that a user's code reads, which a cache key cannot know beforehand.

The list is stored beside the result, like a build system's dependency file, and checked before each reuse. An
audit hook sees what Python opens, and a trace function sees the paths that are passed to libraries.
"""

import functools
import inspect
import itertools
import os
import re
import sys
import sysconfig
import threading
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from pathlib import Path, PurePath
from pkgutil import resolve_name
from types import FrameType
from typing import Any

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.cache.home import cache_folder
from trainshed.cache.keys import find_module, library_versions

FORMAT = 1
ABSENT = "absent"

# Maps "KIND SUBJECT" to a digest. The kinds are file, folder, listing (a folder's names alone) and library.
# A file's digest is followed by its stamp, so that an unchanged one is not read again.
Dependencies = dict[str, str]

# Cache keys already cover these: libraries by their versions, and trainshed by its source.
LIBRARY_FOLDERS = (f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parents[1]}/")
INSTALLED = re.compile(r"/(?:site|dist)-packages/?([^/.]*)")
SYSTEM_FOLDERS = ("/proc/", "/sys/")
# These call a user's code, so the frames above them are no part of it.
CALLERS = ("trainshed.tasks.", "trainshed.runtime.", "__main__")
AUDIT_EVENTS = {"open", "sqlite3.connect", "os.listdir", "os.scandir", "tempfile.mkdtemp"}
EXISTENCE_CHECKS = ("exists", "isfile", "is_file")
MAX_CALLS_WITHOUT_A_PATH = 10_000  # Past these, tracing ends: it makes a loop in Python seven times slower.
MAX_ITEMS = 32  # A longer list or dict is searched once, and only if it begins with a path.

_packages: set[str] = set()  # The packages that count as a user's code.
_searched: set[tuple[int, int, str]] = set()
_calls_without_a_path: Counter[tuple[object, ...]] = Counter()
_between_libraries: dict[tuple[int, int], object] = {}  # By the ids of the code objects that it holds.
_recordings: list["Recording"] = []
_thread = threading.local()


class Recording:
    """The files that were read and written inside one `recording` block."""

    def __init__(self) -> None:
        self.read: Dependencies = {}  # Each as it was on first use.
        self.written: set[str] = set()
        self.read_first: set[str] = set()  # Opened for reading before any write, as a state file is.

    def dependencies(self) -> Dependencies:
        """Return what was read, except the code's own outputs, such as a log or a temporary file."""
        return {
            name: state
            for name, state in self.read.copy().items()
            if name in self.read_first or not self.is_written(name)
        }

    def is_written(self, name: str) -> bool:
        path = Path(name.partition(" ")[2])
        return not self.written.isdisjoint(map(str, [path, *path.parents]))


@contextmanager
def recording() -> Iterator[Recording]:
    """Record what a user's code reads inside the block."""
    _recordings.append(started := Recording())
    try:
        yield started
    finally:
        _recordings.remove(started)


def recorded() -> Dependencies:
    """Return what this process's recordings hold so far."""
    return {name: state for each in _recordings for name, state in each.dependencies().items()}


def audit(module: str) -> None:
    """From now on, count `module`'s package as a user's code, unless it is trainshed."""
    if (package := module.partition(".")[0]) != "trainshed":
        if not _packages:  # A hook cannot be removed, so only a process with a user's code gets one.
            sys.addaudithook(_on_audit_event)
        _packages.add(package)


def use_folders(folders: Sequence[Path]) -> None:
    """Make the user's modules importable, ahead of any others of the same names."""
    if folders:
        sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path[: len(folders)]]
        sys.dont_write_bytecode = True  # Nothing is written into the user's folders.


def import_audited(reference: str) -> Any:
    """Import `module:function`. If it is a user's, what it reads is recorded."""
    audit(module := reference.partition(":")[0])
    if module.partition(".")[0] not in _packages:
        return resolve_name(reference)
    found = tracing_paths()(resolve_name)(reference)
    return tracing_paths()(found) if inspect.isfunction(found) else found


@contextmanager
def tracing_paths() -> Iterator[None]:
    """Also record the paths that pass into and out of a user's functions. This slows every call."""
    debugger = sys.gettrace()
    sys.settrace(debugger or (_on_traced_call if _packages else None))
    try:
        yield
    finally:
        sys.settrace(debugger)
        _searched.clear()
        _calls_without_a_path.clear()
        _between_libraries.clear()


def record_paths_in(settings: Any) -> None:
    """Record the files that a user's settings name, however their code goes on to read them."""
    for path in filter(os.path.isfile, _texts_in(settings, depth=3)):
        _record("file", path)


def stop_tracing_paths() -> None:
    """End the current `tracing_paths` early, since a long loop has begun. What Python opens is still seen."""
    if sys.gettrace() is _on_traced_call:
        sys.settrace(None)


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
        current = [subject] if kind == "library" else _current_paths(Path(subject), moves)
        changed += [
            each for each in current if _without_stamp(state_of(kind, each, state)) != _without_stamp(state)
        ]
    return changed


def content_digest(dependencies: Dependencies) -> str:
    """Digest the content of the dependencies, whatever their paths."""
    return digest_of(sorted(map(_without_stamp, dependencies.values())))


def state_of(kind: str, subject: str, known: str = "") -> str:
    """Return a dependency's digest as of now. `known` is its last state, which may spare reading a file."""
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


def _current_paths(path: Path, moves: list[tuple[str, str]]) -> list[str]:
    """Return where the code would find `path` today. A copy of the project may have its own file."""
    moved = [Path(new, path.relative_to(old)) for old, new in moves if path.is_relative_to(old)]
    return [str(each) for each in dict.fromkeys([path, *moved]) if os.path.lexists(each)] or [str(path)]


def _bases(code_folders: Sequence[Path]) -> list[str]:
    return list(map(str, [Path.cwd(), *code_folders]))


def _without_stamp(state: str) -> str:
    return state.partition(" ")[0]


def _stamp(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in AUDIT_EVENTS or not _recordings or isinstance(arguments[0], int) or _is_recording():
        return
    path, caller = os.fsdecode(arguments[0] or os.curdir), sys._getframe().f_back
    if event == "tempfile.mkdtemp" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)):
        for each in _recordings.copy():
            each.written.add(str(Path(path).absolute()))
    elif caller is None or not _is_called_by_user_code(caller):
        return
    elif not event.startswith("os."):
        with suppress(ValueError):  # A module with valid bytecode is imported with its source unread.
            path = source_from_cache(path)
        _record("file", path, is_opened=event == "open" and os.path.isfile(path))  # noqa: PTH113
    elif not _module_of(caller).startswith(("importlib", "_frozen_importlib")):  # They list all of sys.path.
        _record("listing", path)


def _on_traced_call(frame: FrameType, *_: object) -> None:
    code, caller = frame.f_code, frame.f_back or frame
    if (call := (id(code), id(caller.f_code))) in _between_libraries or _is_recording():
        return
    is_users = is_user_code(frame)
    if not (is_users or is_user_code(caller)):
        _between_libraries[call] = code, caller.f_code
        return
    _calls_without_a_path[call] += 1
    if _calls_without_a_path[call] > MAX_CALLS_WITHOUT_A_PATH:
        stop_tracing_paths()
    arguments = {} if code.co_name == "<module>" else frame.f_locals
    if code.co_name == "import_module" and _module_of(frame) == "importlib":
        package = str(arguments["name"]).partition(".")[0]
        if package and (spec := find_module(package)) and INSTALLED.search(spec.origin or ""):
            _record("library", package)
    values = [each for name, each in arguments.items() if name != "name"]
    for path in itertools.chain(*map(_texts_in, [*values, *(code.co_consts if is_users else ())])):
        if os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it takes any text
            # The standard library only looks at a folder, or is audited.
            if INSTALLED.search(code.co_filename) and not is_users and path.strip("./"):
                _record("folder", path)
        elif os.path.isfile(path) or code.co_name in EXISTENCE_CHECKS:  # noqa: PTH113
            _calls_without_a_path[call] = 0
            _record("file", path)


def _texts_in(value: Any, depth: int = 1) -> Iterator[str]:
    kind = type(value)  # `isinstance` could run a proxy's code.
    if kind is str or issubclass(kind, PurePath):
        with suppress(AttributeError):  # A path that is still being made.
            yield str(value)
    elif depth and kind in (dict, list, tuple):
        if len(value) > MAX_ITEMS:
            first = next(_texts_in(next(iter(value.values() if kind is dict else value)), depth - 1), "")
            if (identity := (id(value), len(value), first)) in _searched or not os.path.exists(first):  # noqa: PTH110
                return
            _searched.add(identity)
        # A layer's name may be that of a folder by chance.
        for each in [each for key, each in value.items() if key != "name"] if kind is dict else value:
            yield from _texts_in(each, depth - 1)


def _record(kind: str, subject: str, is_opened: bool = False) -> None:
    _thread.is_recording = True
    try:
        if kind != "library":
            path = Path(subject).absolute()
            if _is_keyed_or_volatile(subject := str(path)):
                return
            if kind == "folder" and cache_folder().is_relative_to(path):
                return
        name, state = f"{kind} {subject}", functools.cache(lambda: state_of(kind, subject))
        for each in _recordings.copy():
            if name not in each.read:
                each.read[name] = state()
            if is_opened and not each.is_written(name):
                each.read_first.add(name)
    finally:
        _thread.is_recording = False


def _is_recording() -> bool:
    """Return whether this thread is inside `_record`, whose own reads must not count."""
    return bool(getattr(_thread, "is_recording", False))


def _is_keyed_or_volatile(path: str) -> bool:
    if installed := INSTALLED.search(path):
        return installed[1] not in _packages
    return path.startswith((*LIBRARY_FOLDERS, *SYSTEM_FOLDERS, f"{cache_folder()}{os.sep}"))


def _is_called_by_user_code(frame: FrameType) -> bool:
    for each, _ in traceback.walk_stack(frame):
        if _module_of(each).startswith(CALLERS):
            return False
        if is_user_code(each):
            return True
    return False


def is_user_code(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    is_library = file.startswith(("<", *LIBRARY_FOLDERS)) or INSTALLED.search(file)
    return not is_library or _module_of(frame).partition(".")[0] in _packages


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
