"""The folder that an archive is unpacked into. It gets plain files only, and none outside itself."""

import errno
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trainshed.errors import InputError
from trainshed.formats.limits import Limits, check_room
from trainshed.formats.text import as_unicode

ABSOLUTE = re.compile(r"([A-Za-z]:)?[/\\]")
DEEPEST = 100
MOST_HOPS = 40  # From link to link, as on Linux.

Parts = tuple[str, ...]


class Destination:
    def __init__(self, folder: Path, archive: str, limits: Limits) -> None:
        self.folder, self.archive, self.limits = folder, archive, limits
        self.size = self.count = 0
        self._links: dict[Parts, str] = {}

    def add_folder(self, name: str) -> None:
        self._count(0)
        with self._making(name.lstrip("/")) as path:  # Dropbox's zips begin with a folder named /.
            path.mkdir(parents=True, exist_ok=True)

    def add_file(self, name: str, size: int, content: IO[bytes], at_once: int = 2**20) -> None:
        """`content` gives at most `size` bytes."""
        self._count(size)
        with content, self._making(name) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file, at_once)

    def add_hard_link(self, name: str, target: str) -> None:
        if self._parts(name) != (theirs := self._parts(target)):  # tar writes that for a file named twice.
            self.add_link(name, "../" * (len(self._parts(name)) - 1) + "/".join(theirs))

    def add_link(self, name: str, target: str) -> None:
        self._count(0)
        self._links[self._parts(name)] = target

    def pass_over(self) -> None:
        self._count(0)

    def copy_what_is_linked(self) -> None:
        """Last, since a link may come before its target."""
        links_in = defaultdict(set)
        for link in filter(None, self._links):
            links_in[link[:-1]].add(link[-1])

        def copy(name: Parts, real: Parts, above: set[Parts]) -> None:
            path = self.folder.joinpath(*real)
            if path.is_file():
                self.add_file("/".join(name), path.stat().st_size, path.open("rb"))
            elif real not in above:  # Else it is a link back to a parent.
                self.add_folder("/".join(name))
                for child in sorted({item.name for item in path.iterdir()} | links_in[real]):
                    inner = (*real, child)
                    copy((*name, child), targets.get(inner, inner), above | {real})

        for link in self._links:
            with self._making("/".join(link[:-1])) as parent:
                parent.mkdir(parents=True, exist_ok=True)
        targets = {link: self._target_of(link) for link in self._links}
        for link in targets:
            with self._making("/".join(link) or ".") as path:
                if path.is_dir():
                    raise IsADirectoryError
        self.count -= len(targets)  # Their copies count in their place.
        for link, target in targets.items():
            copy(link, target, {link[:depth] for depth in range(len(link))})

    def _target_of(self, link: Parts) -> Parts:
        """Worked out by name, so that nothing outside the folder is even looked at."""
        place: Parts = ()
        ahead, hops = list(reversed(link)), 0
        while ahead and hops <= MOST_HOPS:
            step = ahead.pop()
            if step == ".." and not place:
                break
            place = place[:-1] if step == ".." else (*place, step)
            if (target := self._links.get(place)) is not None:
                if ABSOLUTE.match(target):
                    break
                place, hops = place[:-1], hops + 1
                ahead += reversed(_steps(target))
        else:
            with self._making("/".join(place)) as path:
                if hops <= MOST_HOPS and path.exists():
                    return place
        raise self._refusal(
            "/".join(link),
            f"as a link to {as_unicode(self._links[link]):.200}, which it does not hold. "
            "Pack it again with `tar --dereference`, or with `zip` and no -y",
        )

    def _count(self, size: int) -> None:
        self.size, self.count = self.size + size, self.count + 1
        self.limits.check_count(self.archive, self.count)
        self.limits.check_unpacked(self.archive, self.size)
        check_room(self.archive, size, self.folder)

    def _parts(self, name: str) -> Parts:
        parts = _steps(name)
        if ABSOLUTE.match(name) or ".." in parts:
            raise self._refusal(name, "which points outside the archive")
        if len(parts) > DEEPEST:
            raise self._refusal(name, f"which lies more than {DEEPEST} folders deep")
        return parts

    @contextmanager
    def _making(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder.joinpath(*self._parts(name))
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise self._refusal(name, "and uses one name for a file and for a folder") from None
        except OSError as error:
            if error.errno not in (errno.ENAMETOOLONG, errno.EILSEQ):
                raise
            raise self._refusal(name, f"a name that this disk cannot take ({error.strerror})") from None

    def _refusal(self, name: str, cause: str) -> InputError:
        return InputError(f"{self.archive} holds {as_unicode(name):.200}, {cause}.")


def _steps(name: str) -> Parts:
    # Some Windows tools write backslashes.
    return tuple(step for step in re.split(r"[/\\]", name) if step not in ("", "."))
