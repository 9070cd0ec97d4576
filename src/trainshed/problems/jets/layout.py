"""Finds which of a source's arrays are the jets, their labels and their weights, by names and shapes."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from trainshed.data.formats.arrays import Array, holds_arrays, list_arrays, other_format
from trainshed.data.formats.names import SPLIT_NAMES, split_named_in, words_of
from trainshed.data.formats.tables import LISTS
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_given_splits
from trainshed.errors import InputError, list_some
from trainshed.events import SourceNote, emit
from trainshed.problems.jets.settings import Data
from trainshed.records import SPLITS, Split

ROLES = {
    "x": "particles",
    **dict.fromkeys(("y", "label", "labels"), "label"),
    **dict.fromkeys(("w", "weight", "weights", "sample_weight", "sample_weights"), "weight"),
}
SELECTORS = ("is", "mask", "idx", "index", "indices")  # As in is_test and test_idx.
COUNT = re.compile(r"(^|_)(n|num|count|counts|mask|length|lengths)(_|$)")  # Of particles, and so no label.
NUMBERS = "biuf"  # Kinds of numpy type.
SPLIT_WORD = "|".join(SPLIT_NAMES)
GLUED = re.compile(rf"(?i)\b(?:([xyw])({SPLIT_WORD})|({SPLIT_WORD})([xyw]))\b")  # As in Xtrain.


@dataclass(frozen=True, eq=False)
class Column:
    """An array, and what its name says. A source's .npy files count as one file, with their paths as keys."""

    array: Array
    key: str

    @property
    def file(self) -> str:
        return self.array.file if self.array.key else ""

    @property
    def shown(self) -> str:
        return self.array.key or self.array.file

    @cached_property
    def split(self) -> Split | None:
        return split_named_in(_unglued(self.key))

    @cached_property
    def is_numbered(self) -> bool:
        """Whether a number in its name counts shards, as in x_0.npy. numpy's arr_0 is a name of its own."""
        return not self.file and not re.search(r"\barr_\d+$", self.key)

    @cached_property
    def stems(self) -> list[str]:
        return _stems(self.key, self.is_numbered)

    @property
    def stem(self) -> str:
        """What the array is called in every split."""
        return self.stems[-1] if self.stems else ""

    @cached_property
    def group(self) -> tuple[object, ...]:
        """The same for jets and their labels."""
        return self.file, self.split, *(re.findall(r"\d+", self.key) if self.is_numbered else ())

    @cached_property
    def place(self) -> tuple[str, ...]:
        """Tells apart the arrays of one group, as in a/X and b/X, or X_test and X_holdout."""
        words = [word for word in words_of(_unglued(self.key)) if word in SPLIT_NAMES]
        return posixpath.dirname(self.key), *words

    @property
    def marks_splits(self) -> bool:
        """Whether it names each jet's split, or selects the jets of one."""
        kind = self.array.dtype.kind
        selects = self.split is not None and self.stem in SELECTORS and kind in "biu"
        return len(self.array.shape) == 1 and (selects or (self.stem == "split" and kind in "SU"))

    def lies_with(self, other: "Column") -> bool:
        """Whether both are of one file, folder and shard, whatever splits they name."""
        return (self.file, self.place[0], self.group[2:]) == (other.file, other.place[0], other.group[2:])

    def is_called(self, given: str) -> bool:
        wanted = _stems(given.removesuffix(".npy"), self.is_numbered)
        return self.stems[-len(wanted) :] == wanted


@dataclass(frozen=True)
class Part:
    """Arrays that have a row for each of the same jets."""

    split: Split | None
    particles: Column
    label: Column
    weight: Column | None
    markers: list[Column]  # They give single jets a split.


@dataclass(frozen=True)
class Layout:
    parts: list[Part]
    warnings: list[str]


def report_layout(files: Files, data: Data) -> None:
    emit(SourceNote(f"{files.setting} has {describe(files, data)}"))


def describe(files: Files, data: Data) -> str:
    """Say in one line how the source is read. No array's content is read."""
    parts = find_layout(files, data).parts
    names = list(dict.fromkeys(part.particles.file for part in parts))
    where = f" in {list_some(filter(None, names))}" if any(names) else ""

    def arrays_of(some: list[Part]) -> str:
        pairs = (
            f"{part.particles.shown} and {part.label.shown}"
            + (f" weighted by {part.weight.shown}" if part.weight else "")
            for part in some
        )
        return list_some(dict.fromkeys(pairs), 2)

    def count(some: list[Part]) -> int:
        return sum(part.particles.array.shape[0] for part in some)

    if not any(part.split for part in parts):
        markers = list_some(dict.fromkeys(marker.shown for part in parts for marker in part.markers))
        splits = f"the splits in {markers}" if markers else "no splits of its own"
        return f"{count(parts):,} jets from {arrays_of(parts)}{where}, with {splits}"
    by_split = {split: [part for part in parts if (part.split or "train") == split] for split in SPLITS}
    each = [f"{arrays_of(some)} ({split}: {count(some):,})" for split, some in by_split.items() if some]
    return f"jets from {' and '.join(each)}{where}"


def find_layout(files: Files, data: Data) -> Layout:
    columns, warnings = _list_columns(files)
    origin = list_some(dict.fromkeys(column.array.file for column in columns)) or files.origin
    roles = _choose_roles(columns, data.columns, origin)
    groups: dict[object, dict[str, list[Column]]] = defaultdict(lambda: defaultdict(list))
    for role, chosen in roles.items():
        for column in chosen:
            groups[column.group][role].append(column)

    parts, unlabelled = [], []
    all_markers = [column for column in columns if column.marks_splits and column not in roles["label"]]
    if (given := data.columns.get("split")) is not None:
        all_markers = [each for each in columns if given and each.is_called(given)]
        if given and [each.array.dtype.kind in "SU" for each in all_markers] != [True]:
            raise InputError(f"data.columns.split={given} should name an array of train, val and test.")
    for particles, split in _with_splits(roles["particles"]).items():
        found = {role: _beside(particles, role, groups[particles.group], data) for role in roles}
        if found["particles"] is not particles:
            continue
        if found["label"] is None:
            unlabelled.append(particles)
            continue
        is_unsplit = particles.split is None and split in (None, "train")
        markers = [each for each in all_markers if is_unsplit and each.lies_with(particles)]
        parts.append(Part(split, particles, found["label"], found["weight"], markers))
        _check_shapes(parts[-1])
    lacking = list_some(column.array.name for column in unlabelled)
    if unlabelled and not any(part.split in (None, "train") for part in parts):
        raise InputError(f"The jets of {lacking} have no labels. {_way_to_name('label', columns)}")
    if unlabelled:
        warnings.append(f"The jets of {lacking} have no labels, and are left out.")

    used = {each for part in parts for each in (part.particles, part.label, part.weight, *part.markers)}
    unread = defaultdict(list)
    for column in columns:
        if column not in used and column not in unlabelled:
            unread[column.file or files.origin].append(column.shown)
    warnings += [
        f"These arrays of {file} are not read: {list_some(keys, 10)}." for file, keys in unread.items()
    ]
    keys = [each.key for each in columns if each not in used and each not in unlabelled]
    others = (name for name in files.digests if name.lower().endswith(LISTS))
    unused = set(others) - {each.array.file for each in [*filter(None, used), *unlabelled]}
    splits = {part.split for part in parts} | {column.split for column in unlabelled}
    if any(part.markers for part in parts):
        splits.add("test")
    check_given_splits(files.origin, splits, sorted({*keys, *unused}), data)
    return Layout(parts, warnings)


def check_particles(array: Array) -> None:
    array.check()
    if not could_be_particles(array):
        raise InputError(
            f"{array.name} should be numbers in the shape (jets, particles, features), "
            f"but is {array.dtype} in the shape {array.shape}."
        )
    if array.shape[0] and not array.shape[1]:
        raise InputError(f"{array.name} has the shape {array.shape}, so none of its jets has a particle.")


def could_be_particles(array: Array) -> bool:
    return len(array.shape) == 3 and array.dtype.kind in NUMBERS and array.shape[2] > 0


def listing(columns: Iterable[Column]) -> str:
    shown = {
        each.shown: f"{each.shown} {each.array.shape}" if each.array.shape else each.shown for each in columns
    }
    return list_some(shown.values(), 12) or "none"


def _unglued(key: str) -> str:
    return GLUED.sub(lambda match: "_".join(filter(None, match.groups())), key)


def _stems(key: str, is_numbered: bool) -> list[str]:
    """Return each level of a key in lower case, without what names a split or counts a shard."""
    stems = []
    for level in _unglued(key).split("/"):
        words = [word for word in words_of(level) if word not in SPLIT_NAMES]
        numbers = [] if is_numbered else re.findall(r"\d+", level.replace("t10k", ""))
        stems.append("_".join(words + numbers))
    return list(filter(None, stems))


def _list_columns(files: Files) -> tuple[list[Column], list[str]]:
    # A lone file may have any name: a URL need not end in one.
    names = [name for name in files.digests if len(files.digests) == 1 or holds_arrays(files.root / name)]
    if not names:
        known = ((name, other_format(files.root / name)) for name in sorted(files.digests, key=_is_a_note))
        raise InputError(
            f"{files.origin} holds no .npz, .npy or HDF5 file, only: {list_some(files.digests) or 'nothing'}."
            + next((f" {name} is {what}" for name, what in known if what), "")
        )
    as_npz = {name[: -len(".npz")] for name in names if name.lower().endswith(".npz")}
    twins = [name for name in names if posixpath.splitext(name)[0] in as_npz and name[-4:].lower() != ".npz"]
    warnings = [f"{name} is not read, since an .npz file has the same name." for name in twins]
    folder = posixpath.commonpath(map(posixpath.dirname, names))  # An archive's own folder names no split.
    return [
        Column(array, array.key or posixpath.splitext(name.removeprefix(f"{folder}/"))[0])
        for name in names
        if name not in twins
        for array in list_arrays(files.root / name, name)
    ], warnings


def _is_a_note(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in ("", ".md", ".txt")


def _choose_roles(columns: list[Column], named: dict[str, str], origin: str) -> dict[str, list[Column]]:
    """Choose by the setting, else by the usual names, else by the shape if only one name has it."""
    roles: dict[str, list[Column]] = {}
    for role, given in named.items():
        if role == "split":
            continue
        roles[role] = [column for column in columns if column.is_called(given)]
        if not roles[role]:
            raise InputError(
                f"data.columns.{role}={given} is not in {origin}. The arrays are: {listing(columns)}."
            )
    free = [each for each in columns if not any(each in chosen for chosen in roles.values())]
    for role in dict.fromkeys(ROLES.values()):
        roles.setdefault(role, [column for column in free if ROLES.get(column.stem) == role])
    free = [column for column in free if column.stem not in ROLES and not column.marks_splits]

    def by_shape(role: str, shape: str, fits: Callable[[Column], bool]) -> list[Column]:
        fitting = list(filter(fits, free))
        if len({column.stem for column in fitting}) == 1:
            return fitting
        if fitting:
            cause = f"Several arrays of {origin} could be the {role}."
            raise InputError(f"{cause} {_way_to_name(role, columns)}")
        for column in columns:  # One that cannot be read is the likelier cause.
            column.array.check()
        raise InputError(f"No array of {origin} has {shape}. {_way_to_name(role, columns)}")

    roles["particles"] = roles["particles"] or by_shape(
        "particles", "the shape (jets, particles, features)", lambda each: could_be_particles(each.array)
    )
    for column in roles["particles"]:
        check_particles(column.array)
    lengths = {(column.group, column.array.shape[:1]) for column in roles["particles"]}
    roles["label"] = roles["label"] or by_shape(
        "label",
        "a label for each jet" + " (give the folder that holds both .npy files)" * _is_a_lone_npy(columns),
        lambda each: (
            len(each.array.shape) < 3
            and (each.group, each.array.shape[:1]) in lengths
            and not COUNT.search(each.stem)
        ),
    )
    return roles


def _is_a_lone_npy(columns: list[Column]) -> bool:
    return len(columns) == 1 and not columns[0].file


def _way_to_name(role: str, columns: list[Column]) -> str:
    return f"The arrays are: {listing(columns)}. Name one with data.columns.{role}=NAME."


def _with_splits(particles: list[Column]) -> dict[Column, Split | None]:
    """Return each array's split: the one in its own name, or else in its file's."""
    of_file = {column.file: split_named_in(column.file) for column in particles}
    if len(set(of_file.values())) == 1:  # The names must tell files apart: a lone test.npz is a trial.
        of_file = dict.fromkeys(of_file)
    arrays_in = Counter(column.file for column in particles)
    training = {column.file: column for column in particles if column.split == "train"}
    splits = {}
    for column in particles:
        if column.split is None and (other := training.get(column.file)):
            raise InputError(
                f"{column.file or 'The source'} has both {column.shown} and {other.shown}, "
                "which may be the same jets. Save one of them."
            )
        # One script may have written X_train into both train.npz and test.npz.
        is_outranked = column.split == "train" and arrays_in[column.file] == 1
        splits[column] = (
            (of_file[column.file] if is_outranked else None) or column.split or of_file[column.file]
        )
    return splits


def _beside(particles: Column, role: str, group: dict[str, list[Column]], data: Data) -> Column | None:
    """Return the one array that has this role for these jets."""
    found = group[role]
    near = [column for column in found if column.place == particles.place]
    if len(group["particles"]) > 1 or near:
        found = near
    if len(found) > 1 and (given := data.columns.get(role)):
        found = [column for column in found if given in column.shown] or found  # Of X and x.
    if len(found) > 1:
        raise InputError(
            f"{particles.file or 'The source'} has both {found[0].shown} and {found[1].shown}, and either "
            f"could be the {role}. Name one, as in data.columns.{role}={found[0].shown}."
        )
    return next(iter(found), None)


def _check_shapes(part: Part) -> None:
    jets = part.particles.array.shape[0]
    for column in filter(None, (part.label, part.weight)):
        array = column.array
        array.check()
        if array.shape[:1] != (jets,):
            raise InputError(
                f"{array.name} has the shape {array.shape}, and needs one row for each of the "
                f"{jets:,} jets of {part.particles.shown}."
            )
