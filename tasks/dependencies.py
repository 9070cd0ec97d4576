"""Keeps a list of what a user's code read, with a task's checkpoints and with its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainshed.events import Event, Listener, Note, Opened, listening
from trainshed.records import REPORT
from trainshed.store.auditing import recording
from trainshed.store.dependencies import (
    Dependencies,
    changed_dependencies,
    read_dependencies,
    write_dependencies,
)
from trainshed.store.entries import Entry

DEPENDENCIES = Path(REPORT, "dependencies.json")
# In a folder of its own: a worker clears half-written files out of the checkpoints' folder.
OF_CHECKPOINTS = Path(".read", "dependencies.json")


def has_outdated_checkpoints(entry: Entry) -> bool:
    return bool(changed_dependencies(entry.checkpoints / OF_CHECKPOINTS, entry.code_folders))


@contextmanager
def noting_dependencies(entry: Entry, out: Path, listener: Listener) -> Iterator[None]:
    """Run a task's work inside, which writes to `out`. All other events go on to `listener`."""
    modules = [name.removeprefix("code ") for name in entry.parts if name.startswith("code ")]
    users = [module for module in modules if module.partition(".")[0] != "trainshed"]
    keyed = tuple(f"/{module.replace('.', '/')}{end}" for module in users for end in (".py", "/__init__.py"))
    if has_outdated_checkpoints(entry):
        listener(Note("starting from the beginning, since a file that the checkpoint rests on has changed"))
        entry.discard_checkpoints()
    resumed, on_worker = read_dependencies(entry.checkpoints / OF_CHECKPOINTS), Dependencies()

    def write(file: Path) -> None:
        found = resumed | on_worker | here.dependencies()
        # A warm worker also reports what it read for earlier tasks.
        unkeyed = {name: state for name, state in found.items() if users and not name.endswith(keyed)}
        write_dependencies(file, unkeyed, entry.code_folders)

    def hear(event: Event) -> None:
        nonlocal on_worker
        if isinstance(event, Opened):
            on_worker = event.dependencies
            write(entry.checkpoints / OF_CHECKPOINTS)
        else:
            listener(event)

    with recording() as here, listening(hear):
        yield
    write(out / DEPENDENCIES)
