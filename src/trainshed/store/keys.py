"""Cache keys that can say how they differ from the last one."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainshed.errors import some_of
from trainshed.settings import flatten
from trainshed.store.code import fingerprint

Parts = dict[str, str]


@dataclass(frozen=True)
class Key:
    """Everything that a task's result depends on."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)  # Content digests, by a name that users know.
    code: Iterable[str] = ()  # Modules. What they import is followed.
    code_folders: Sequence[Path] = ()

    def parts(self) -> Parts:
        return {
            **{f"setting {name}": json.dumps(value) for name, value in flatten(self.settings).items()},
            **{f"input {name}": digest for name, digest in self.inputs.items()},
            **fingerprint(self.code, self.code_folders),
        }


def explain_change(before: Parts, now: Parts) -> str:
    changed = [part for part in before | now if before.get(part) != now.get(part)]
    # Parts that came or went follow from another: a new model brings its own settings and code.
    changed = [part for part in changed if part in before and part in now] or changed
    return some_of(_describe(part, before.get(part), now.get(part)) for part in changed)


def _describe(part: str, before: str | None, now: str | None) -> str:
    kind, _, name = part.partition(" ")
    if kind == "input":
        return f"{name} changed"
    if kind == "code":
        return f"the code of {name} changed"
    return f"{name} changed from {before or 'unset'} to {now or 'unset'}"
