"""What a worker and its parent send each other, besides events."""

from dataclasses import dataclass, field
from typing import Any

from trainshed.errors import InputError, RunError


@dataclass(frozen=True)
class Call:
    function: str  # As "module:name", because the parent must not import it.
    arguments: dict[str, Any]
    sys_path: list[str]
    environment: dict[str, str] = field(default_factory=dict)  # Counts if the framework is not yet imported.


@dataclass(frozen=True)
class Stop:
    """Ends the call that is running, at its next event."""


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Raised:
    error: InputError | RunError


@dataclass(frozen=True)
class Heartbeat:
    """Tells a worker that is busy from one that is frozen or cut off."""


@dataclass(frozen=True)
class Died:
    """Sent in a worker's place, by the host that started it."""

    status: int
