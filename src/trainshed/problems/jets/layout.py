"""Works out which of a source's arrays are the jets, and which are their labels, weights and splits.

It goes by names and shapes, and reads no array's content. `find_layout` applies these rules in order:

1. List the arrays. An .npz file hides a file of the same name in another format.
2. Give them roles: by `data.columns`, else by the usual names, else by shape.
3. Find the split markers, such as `is_test`, which give single jets a split.
4. Give each array of jets the split in its own name, else the one in its file's.
5. Pair it with the labels and weights of the same file, split and shard.
6. Report what is left unread.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from trainshed.data.formats.arrays import Array, describe_other_format, holds_arrays, list_arrays
from trainshed.data.formats.names import SPLIT_NAMES, split_named_in, words_of
from trainshed.data.formats.tables import LIST_SUFFIXES
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_given_splits
from trainshed.errors import InputError, list_some
from trainshed.events import SourceNote, emit
from trainshed.problems.jets.settings import Data
from trainshed.records import SPLITS, Split

ROLE_BY_NAME = {
    "x": "particles",
    **dict.fromkeys(("y", "label", "labels"), "label"),
    **dict.fromkeys(("w", "weight", "weights", "sample_weight", "sample_weights"), "weight"),
}
SELECTORS = ("is", "mask", "idx", "index", "indices")  # As in is_test and test_idx.
PARTICLE_COUNT = re.compile(r"(^|_)(n|num|count|counts|mask|length|lengths)(_|$)")  # Never a label.
NUMERIC_KINDS = "biuf"
SPLIT_WORD = "|".join(SPLIT_NAMES)
GLUED = re.compile(rf"(?i)\b(?:([xyw])({SPLIT_WORD})|({SPLIT_WORD})([xyw]))\b")  # As in Xtrain.

Roles = dict[str, list["NamedArray"]]


@dataclass(frozen=True, eq=False)
class NamedArray:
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
        return split_named_in(_unglue(self.key))

    @cached_property
    def is_sharded(self) -> bool:
        """Whether a number in its name counts shards, as in x_0.npy. numpy's arr_0 is a name of its own."""
        return not self.file and not re.search(r"\barr_\d+$", self.key)

    @cached_property
    def shard(self) -> tuple[str, ...]:
        return tuple(re.findall(r"\d+", self.key)) if self.is_sharded else ()

    @cached_property
    def stems(self) -> list[str]:
        return _stems(self.key, self.is_sharded)

    @property
    def stem(self) -> str:
        """Its name without the split and the shard: x for X_train_0.npy."""
        return self.stems[-1] if self.stems else ""

    @property
    def group(self) -> tuple[object, ...]:
        """What an array of jets has in common with its labels and weights."""
        return self.file, self.split, self.shard

    @cached_property
    def subgroup(self) -> tuple[str, ...]:
        """What tells apart the arrays of one group, as in a/X and b/X, or X_test and X_holdout."""
        words = [word for word in words_of(_unglue(self.key)) if word in SPLIT_NAMES]
        return posixpath.dirname(self.key), *words

    @property
    def location(self) -> tuple[object, ...]:
        """What an array of jets has in common with its split markers."""
        return self.file, self.subgroup[0], self.shard

    @property
    def is_split_marker(self) -> bool:
        """Whether it names each jet's split, or selects the jets of one."""
        kind = self.array.dtype.kind
        selects = self.split is not None and self.stem in SELECTORS and kind in "biu"
        return len(self.array.shape) == 1 and (selects or (self.stem == "split" and kind in "SU"))

    def is_called(self, name: str) -> bool:
        wanted = _stems(name.removesuffix(".npy"), self.is_sharded)
        return self.stems[-len(wanted) :] == wanted


@dataclass(frozen=True)
class JetArrays:
    """The arrays that describe the same jets."""

    split: Split | None
    particles: NamedArray
    label: NamedArray
    weight: NamedArray | None
    split_markers: list[NamedArray]


@dataclass(frozen=True)
class Layout:
    parts: list[JetArrays]
    warnings: list[str]


def find_layout(files: Files, data: Data) -> Layout:
    arrays, warnings = _list_source(files)
    roles = _assign_roles(arrays, data.columns, files.origin)
    markers = _find_split_markers(arrays, roles["label"], data.columns.get("split"))
    parts, unlabelled = _pair_arrays(_assign_splits(roles["particles"]), roles, markers, data.columns)
    if unlabelled:
        lacking = list_some(each.array.name for each in unlabelled)
        if not any(part.split in (None, "train") for part in parts):
            raise InputError(f"The jets of {lacking} have no labels. {_how_to_name('label', arrays)}")
        warnings.append(f"The jets of {lacking} have no labels, and are left out.")
    return Layout(parts, warnings + _check_unread(arrays, parts, unlabelled, files, data))


def report_layout(files: Files, data: Data) -> None:
    emit(SourceNote(f"{files.setting} has {describe_layout(files, data)}"))


def describe_layout(files: Files, data: Data) -> str:
    """Say in one line how the source is read. No array's content is read."""
    parts = find_layout(files, data).parts
    names = list(dict.fromkeys(part.particles.file for part in parts))
    where = f" in {list_some(filter(None, names))}" if any(names) else ""

    def arrays_of(chosen: list[JetArrays]) -> str:
        pairs = (
            f"{part.particles.shown} and {part.label.shown}"
            + (f" weighted by {part.weight.shown}" if part.weight else "")
            for part in chosen
        )
        return list_some(dict.fromkeys(pairs), 2)

    def count(chosen: list[JetArrays]) -> int:
        return sum(part.particles.array.shape[0] for part in chosen)

    if not any(part.split for part in parts):
        markers = list_some(dict.fromkeys(marker.shown for part in parts for marker in part.split_markers))
        splits = f"the splits in {markers}" if markers else "no splits of its own"
        return f"{count(parts):,} jets from {arrays_of(parts)}{where}, with {splits}"
    by_split = {split: [part for part in parts if (part.split or "train") == split] for split in SPLITS}
    each = [
        f"{arrays_of(chosen)} ({split}: {count(chosen):,})" for split, chosen in by_split.items() if chosen
    ]
    return f"jets from {' and '.join(each)}{where}"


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
    return len(array.shape) == 3 and array.dtype.kind in NUMERIC_KINDS and array.shape[2] > 0


def describe_arrays(arrays: Iterable[NamedArray]) -> str:
    shown = {
        each.shown: f"{each.shown} {each.array.shape}" if each.array.shape else each.shown for each in arrays
    }
    return list_some(shown.values(), 12) or "none"


def _list_source(files: Files) -> tuple[list[NamedArray], list[str]]:
    """Return the source's arrays, and a warning for each file that an .npz file hides."""
    # A lone file may have any name: a URL need not end in one.
    names = [name for name in files.digests if len(files.digests) == 1 or holds_arrays(files.root / name)]
    if not names:
        known = (
            (name, describe_other_format(files.root / name)) for name in sorted(files.digests, key=_is_a_note)
        )
        raise InputError(
            f"{files.origin} holds no .npz, .npy or HDF5 file, only: {list_some(files.digests) or 'nothing'}."
            + next((f" {name} is {what}" for name, what in known if what), "")
        )
    as_npz = {name[: -len(".npz")] for name in names if name.lower().endswith(".npz")}
    twins = [name for name in names if posixpath.splitext(name)[0] in as_npz and name[-4:].lower() != ".npz"]
    folder = posixpath.commonpath(map(posixpath.dirname, names))  # An archive's own folder names no split.
    arrays = [
        NamedArray(array, array.key or posixpath.splitext(name.removeprefix(f"{folder}/"))[0])
        for name in names
        if name not in twins
        for array in list_arrays(files.root / name, name)
    ]
    return arrays, [f"{name} is not read, since an .npz file has the same name." for name in twins]


def _assign_roles(arrays: list[NamedArray], columns: dict[str, str], source: str) -> Roles:
    """Choose each role's arrays by `data.columns`, else by the usual names, else by shape."""
    origin = list_some(dict.fromkeys(each.array.file for each in arrays)) or source
    roles: Roles = {}
    for role, name in columns.items():
        if role == "split":
            continue
        roles[role] = [each for each in arrays if each.is_called(name)]
        if not roles[role]:
            raise InputError(
                f"data.columns.{role}={name} is not in {origin}. The arrays are: {describe_arrays(arrays)}."
            )
    free = [each for each in arrays if not any(each in chosen for chosen in roles.values())]
    for role in ("particles", "label", "weight"):
        roles.setdefault(role, [each for each in free if ROLE_BY_NAME.get(each.stem) == role])
    free = [each for each in free if each.stem not in ROLE_BY_NAME and not each.is_split_marker]

    def choose_by_shape(role: str, fitting: list[NamedArray], wanted: str) -> None:
        if len({each.stem for each in fitting}) > 1:
            raise InputError(f"Several arrays of {origin} could be the {role}. {_how_to_name(role, arrays)}")
        if not fitting:
            for each in arrays:  # An unreadable array is the likelier cause.
                each.array.check()
            raise InputError(f"No array of {origin} has {wanted}. {_how_to_name(role, arrays)}")
        roles[role] = fitting

    if not roles["particles"]:
        fitting = [each for each in free if could_be_particles(each.array)]
        choose_by_shape("particles", fitting, "the shape (jets, particles, features)")
    for each in roles["particles"]:
        check_particles(each.array)
    if not roles["label"]:
        lengths = {(each.group, each.array.shape[:1]) for each in roles["particles"]}
        per_jet = [each for each in free if (each.group, each.array.shape[:1]) in lengths]
        fitting = [
            each for each in per_jet if len(each.array.shape) < 3 and not PARTICLE_COUNT.search(each.stem)
        ]
        is_lone_npy = len(arrays) == 1 and not arrays[0].file
        hint = " (give the folder that holds both .npy files)" if is_lone_npy else ""
        choose_by_shape("label", fitting, f"a label for each jet{hint}")
    return roles


def _find_split_markers(
    arrays: list[NamedArray], labels: list[NamedArray], name: str | None
) -> list[NamedArray]:
    """Return the array that `data.columns.split` names, or else all that look like markers. "" means none."""
    if name is None:
        return [each for each in arrays if each.is_split_marker and each not in labels]
    named = [each for each in arrays if name and each.is_called(name)]
    if name and (len(named) != 1 or named[0].array.dtype.kind not in "SU"):
        raise InputError(f"data.columns.split={name} should name an array of train, val and test.")
    return named


def _assign_splits(particles: list[NamedArray]) -> dict[NamedArray, Split | None]:
    """Return each array's split: the one in its own name, or else in its file's."""
    by_file = {each.file: split_named_in(each.file) for each in particles}
    if len(set(by_file.values())) == 1:  # The names must tell files apart: a lone test.npz is a trial.
        by_file = dict.fromkeys(by_file)
    arrays_in = Counter(each.file for each in particles)
    training = {each.file: each for each in particles if each.split == "train"}
    splits = {}
    for each in particles:
        if each.split is None and (other := training.get(each.file)):
            raise InputError(
                f"{each.file or 'The source'} has both {each.shown} and {other.shown}, "
                "which may be the same jets. Save one of them."
            )
        # One script may have written X_train into both train.npz and test.npz.
        file_wins = each.split == "train" and arrays_in[each.file] == 1
        splits[each] = (by_file[each.file] or each.split) if file_wins else (each.split or by_file[each.file])
    return splits


def _pair_arrays(
    splits: dict[NamedArray, Split | None], roles: Roles, markers: list[NamedArray], columns: dict[str, str]
) -> tuple[list[JetArrays], list[NamedArray]]:
    """Return the arrays of jets with their labels, weights and markers, and those that have no labels."""
    groups: dict[object, Roles] = defaultdict(lambda: defaultdict(list))
    for role, chosen in roles.items():
        for each in chosen:
            groups[each.group][role].append(each)
    parts, unlabelled = [], []
    for particles, split in splits.items():
        found = {role: _find_partner(particles, role, groups[particles.group], columns) for role in roles}
        if found["particles"] is not particles:  # `data.columns` chose another spelling, as of X and x.
            continue
        if found["label"] is None:
            unlabelled.append(particles)
            continue
        is_unsplit = particles.split is None and split in (None, "train")
        own_markers = [each for each in markers if is_unsplit and each.location == particles.location]
        parts.append(JetArrays(split, particles, found["label"], found["weight"], own_markers))
        _check_lengths(parts[-1])
    return parts, unlabelled


def _find_partner(
    particles: NamedArray, role: str, group: Roles, columns: dict[str, str]
) -> NamedArray | None:
    """Return the one array that has this role for these jets."""
    found = group[role]
    near = [each for each in found if each.subgroup == particles.subgroup]
    if len(group["particles"]) > 1 or near:
        found = near
    if len(found) > 1 and (name := columns.get(role)):
        found = [each for each in found if name in each.shown] or found  # This tells X from x.
    if len(found) > 1:
        raise InputError(
            f"{particles.file or 'The source'} has both {found[0].shown} and {found[1].shown}, and either "
            f"could be the {role}. Name one, as in data.columns.{role}={found[0].shown}."
        )
    return next(iter(found), None)


def _check_lengths(part: JetArrays) -> None:
    jets = part.particles.array.shape[0]
    for array in (each.array for each in (part.label, part.weight) if each):
        array.check()
        if array.shape[:1] != (jets,):
            raise InputError(
                f"{array.name} has the shape {array.shape}, and needs one row for each of the "
                f"{jets:,} jets of {part.particles.shown}."
            )


def _check_unread(
    arrays: list[NamedArray], parts: list[JetArrays], unlabelled: list[NamedArray], files: Files, data: Data
) -> list[str]:
    """Check that no unread array or file seems to hold a split, and return warnings about unread arrays."""
    used = set(unlabelled)
    for part in parts:
        used.update(filter(None, (part.particles, part.label, part.weight, *part.split_markers)))
    unread = [each for each in arrays if each not in used]
    lists = {name for name in files.digests if name.lower().endswith(LIST_SUFFIXES)}
    unread_files = lists - {each.array.file for each in used}
    splits = {part.split for part in parts} | {each.split for each in unlabelled}
    if any(part.split_markers for part in parts):
        splits.add("test")
    check_given_splits(files.origin, splits, sorted(unread_files | {each.key for each in unread}), data)

    by_file = defaultdict(list)
    for each in unread:
        by_file[each.file or files.origin].append(each.shown)
    return [f"These arrays of {file} are not read: {list_some(keys, 10)}." for file, keys in by_file.items()]


def _how_to_name(role: str, arrays: list[NamedArray]) -> str:
    return f"The arrays are: {describe_arrays(arrays)}. Name one with data.columns.{role}=NAME."


def _unglue(key: str) -> str:
    return GLUED.sub(lambda match: "_".join(filter(None, match.groups())), key)


def _stems(key: str, is_sharded: bool) -> list[str]:
    """Return each level of a key in lower case, without what names a split or counts a shard."""
    stems = []
    for level in _unglue(key).split("/"):
        words = [word for word in words_of(level) if word not in SPLIT_NAMES]
        numbers = [] if is_sharded else re.findall(r"\d+", level.replace("t10k", ""))
        stems.append("_".join(words + numbers))
    return list(filter(None, stems))


def _is_a_note(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in ("", ".md", ".txt")
