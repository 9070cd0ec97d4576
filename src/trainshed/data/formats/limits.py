"""Limits on what a file may grow to when it is opened, which refuse it before the disk is full."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from trainshed.errors import InputError

GB = 10**9
SPARE_BYTES = 10**8  # So that the run can still log why it stopped.

MAX_FRACTIONS = 20  # Of labels. So many different ones can be grades, such as 0, 0.33, 0.67 and 1.


@dataclass(frozen=True)
class Limits:
    # All of ImageNet-21k is 1,300 GB in 14 million files.
    max_unpacked_gb: float = 2000
    max_files: int = 20_000_000
    max_array_gb: float = 200

    def check_unpacked(self, name: str, size: int) -> None:
        if size > self.max_unpacked_gb * GB:
            raise _limit_error(
                f"{name} holds at least {_format_size(size)}", "max_unpacked_gb", self.max_unpacked_gb
            )

    def check_count(self, name: str, count: int, things: str = "files and folders") -> None:
        if count > self.max_files:
            raise _limit_error(f"{name} holds at least {count:,} {things}", "max_files", self.max_files)

    def check_array(self, name: str, size: int) -> None:
        if size > self.max_array_gb * GB:
            raise _limit_error(
                f"{name} declares an array of {_format_size(size)}", "max_array_gb", self.max_array_gb
            )


DEFAULT_LIMITS = Limits()


def check_room(name: str, size: int, folder: Path) -> None:
    """Refuse `name` unless the disk of `folder` has room for `size` more bytes."""
    disk = shutil.disk_usage(folder)
    # Some network file systems give no figures at all.
    if disk.total and size > (free := max(disk.free - min(SPARE_BYTES, disk.total // 100), 0)):
        raise InputError(
            f"{name} needs another {_format_size(size)} of disk, and TRAINSHED_HOME has {_format_size(free)} "
            "to spare. Free some with `trainshed gc`, or put TRAINSHED_HOME on a larger disk."
        )


def _format_size(size: int) -> str:
    return f"{size / GB:,.1f} GB" if size >= GB else f"{size:,} bytes"


def _limit_error(finding: str, setting: str, limit: float) -> InputError:
    return InputError(f"{finding}, past data.{setting}={limit:.12g}. If the file is sound, raise that limit.")
