"""The default `prepare`: settles a table's task and columns, and splits its rows by content or by time."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import digest_of, digest_of_items
from trainshed.data.classes import check_classes, list_classes
from trainshed.data.formats.limits import MAX_FRACTIONS
from trainshed.data.formats.names import FLAGS
from trainshed.data.frames import example_digests, frame_file, tell_twins_apart
from trainshed.data.prepared import READER_FILE
from trainshed.data.profiles import MIN_SHARED_ROWS, ColumnProfile
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_splits, drop_copies, split_examples
from trainshed.errors import InputError, list_some
from trainshed.events import Metrics, SourceNote, emit
from trainshed.formatting import write_table
from trainshed.problems.defaults.reading import ROLE, given_splits, read_table
from trainshed.problems.defaults.settings import Data
from trainshed.problems.defaults.times import periods, split_by_time
from trainshed.records import REPORT, SPLITS, Dataset, Split, Task
from trainshed.serving.columns import TEXT, as_text, describe_type

MAX_COLUMNS_NAMED = 20
PLURALS = {"category": "categories", "text": "text", "other": "other values"}


class Example(NamedTuple):
    digest: str
    target: str
    name: str
    split: Split | None
    group: str
    role: Role
    position: int


def prepare(
    files: dict[Role, Files],
    data: Data,
    out: Path,
    read: Callable[[Path], Any] | None = None,
    features: Callable[[pd.DataFrame, Any], list[str]] | None = None,
) -> Dataset:
    """`read` and `features` are the problem's hooks of those names."""
    table = read_table(files, data, read)
    task = data.task or _infer_task(table, data)
    table[data.targets] = table[data.targets].apply(lambda column: _checked_target(column, task))

    given, split_columns = given_splits(table, data, files)
    roles, table = table[ROLE].to_numpy(object), table[[name for name in table if not name.startswith("\0")]]
    if data.time:
        rows = np.flatnonzero(roles == "source")
        by_time = split_by_time(table[data.time].iloc[rows], given[: len(rows)], data, "test_source" in files)
        given[: len(rows)] = by_time
    inputs = [name for name in table if name not in (*data.ignore, *split_columns, *data.targets)]
    inputs = features(table[inputs], data) if features else inputs
    if not inputs:
        raise InputError(f"{files['source'].origin} has no column to learn from, only {list_some(table)}.")
    paths = [name for name in inputs if _holds_files(table[name], files)]
    table[paths] = table[paths].map(str, na_action="ignore")
    types = {name: "object" if name in paths else describe_type(table[name]) for name in table}
    for name in (name for name, kind in types.items() if kind == "str"):
        table[name] = _composed(table[name])
    profile = {
        name: ColumnProfile.of(table[name], is_class=name in data.targets and task != "regression")
        for name in [*inputs, *data.targets]
    }
    _report_columns(table, {name: profile[name] for name in inputs}, data, task, out)
    pyarrow.default_memory_pool().release_unused()  # Or it keeps what the cells took as text.

    digests = example_digests(table[inputs], paths)
    is_class = task == "classification"
    targets = _class_names(table[data.target]) if is_class else example_digests(table[data.targets])
    digests = tell_twins_apart(table[inputs], digests, targets)
    groups = _groups(table, data, digests)
    examples = sorted(
        map(Example, digests, targets, table.index, given, groups, roles, range(len(table))), key=_content
    )
    classes = list_classes(targets) if is_class else []
    table = table.reset_index(drop=True)
    del digests, targets, groups, given
    splits = _split(examples, classes, table[data.time] if data.time else None, profile, data, out)

    reader: dict[str, Any] = {
        "target": data.target,
        "columns": {name: types[name] for name in inputs},
        "ignored": [name for name in table if name not in (*inputs, *data.targets)],
        "files": paths,
        **({} if data.day_first is None else {"day_first": data.day_first}),
    }
    for split in SPLITS:
        frame = table.take([each.position for each in splits[split]])
        _write(frame.reset_index(drop=True), frame_file(out, split))
        if split == "train":
            reader["example"] = _made_up_row(frame[inputs], paths)
    write_json(out / READER_FILE, reader)
    content = {split: digest_of_items(map(_content, members)) for split, members in splits.items()}
    fit_digest = digest_of([content["train"], content["val"], task, reader | {"ignored": None}])
    emit(Metrics({f"{split}_examples": len(members) for split, members in splits.items()}))
    return Dataset(
        problem=data.problem,
        digest=digest_of([fit_digest, content["test"]]),
        fit_digest=fit_digest,
        sizes={split: len(members) for split, members in splits.items()},
        classes=classes,
        class_titles=classes,
        example_shape=[len(inputs)],
        task=task,
    )


def _content(example: Example) -> tuple[str, str]:
    return example.digest, example.target


def _infer_task(table: pd.DataFrame, data: Data) -> Task:
    task: Task = "multilabel"
    if isinstance(data.target, str):
        column = table[data.target]
        is_number, distinct = column.dtype.kind in "iuf", column.nunique()
        if is_number and 2 < distinct <= MAX_FRACTIONS:
            raise InputError(
                f"The {distinct} numbers in {data.target} could be classes or amounts. "
                "Set data.task=classification or data.task=regression."
            )
        task = "regression" if is_number and distinct > 2 else "classification"
    return task


def _checked_target(column: pd.Series, task: Task) -> pd.Series:
    if column.dtype.kind == "M":
        raise InputError(f"The target {column.name} holds dates. Give a number, such as the days until then.")
    if task == "classification":
        if column.nunique() > max(MAX_FRACTIONS, len(column) / 2):
            raise InputError(
                f"The {column.nunique():,} values of {column.name} seldom repeat, so they are no classes. "
                "For numbers, set data.task=regression."
            )
        is_whole = column.dtype.kind == "f" and (column % 1 == 0).all()  # Empty cells made them floats.
        return column.astype("int64") if is_whole else column
    if task == "multilabel":
        wanted, values = "0 or 1", column.astype(object).map(lambda cell: FLAGS.get(as_text(cell).lower()))
    else:
        wanted, values = "a number", pd.to_numeric(column, errors="coerce").replace([np.inf, -np.inf], np.nan)
    if len(unfit := column[values.isna().to_numpy()]):
        raise InputError(
            f"{unfit.index[0]}: the target {column.name} is {unfit.iloc[0]!s:.40}, and should be {wanted}."
        )
    return values.astype("int64" if task == "multilabel" else "float64")


def _class_names(column: pd.Series) -> list[str]:
    codes, values = pd.factorize(column)
    return list(np.array(list(map(as_text, values)), object)[codes])


def _composed(column: pd.Series) -> pd.Series:
    """Spell accents as the served model does."""
    codes, values = pd.factorize(column)
    return pd.Series(pd.array(list(map(as_text, values)), TEXT).take(codes, allow_fill=True), column.index)


def _report_columns(
    table: pd.DataFrame, inputs: dict[str, ColumnProfile], data: Data, task: Task, out: Path
) -> None:
    by_kind: dict[str, list[str]] = {}
    for name, profile in inputs.items():
        by_kind.setdefault(PLURALS.get(profile.kind, f"{profile.kind}s"), []).append(name)
    kinds = "; ".join(f"{kind}: {list_some(names, MAX_COLUMNS_NAMED)}" for kind, names in by_kind.items())
    choice = "" if data.task else " (data.task overrides that)"
    emit(SourceNote(f"the task is {task}{choice}, from {kinds}"))
    roles = {name: each.kind for name, each in inputs.items()} | dict.fromkeys(data.targets, "target")
    rows = [
        {"column": name, "taken for": roles.get(name, "left out"), "empty": int(column.isna().sum())}
        for name, column in table.items()
    ]
    write_table(out / REPORT, "columns", rows)


def _holds_files(column: pd.Series, files: dict[Role, Files]) -> bool:
    first = next(iter(column.dropna().head(1)), None)
    roots = tuple(f"{each.root}/" for each in files.values())
    if not (isinstance(first, PurePath) or (isinstance(first, str) and first.startswith(roots))):
        return False
    if missing := [place for place, path in column.dropna().items() if not Path(path).is_file()]:
        raise InputError(f"In {missing[0]}, {column.name} names {column[missing[0]]}, which is no file.")
    return True


def _groups(table: pd.DataFrame, data: Data, digests: list[str]) -> list[str]:
    if (column := data.group_by) is None:
        return (data.time and periods(table[data.time])) or digests
    if len(empty := table.index[table[column].isna()]):
        raise InputError(f"{empty[0]} has no {column}, which data.group_by names.")
    return example_digests(table[[column]])


def _split(
    examples: list[Example],
    classes: list[str],
    times: pd.Series | None,
    profile: dict[str, ColumnProfile],
    data: Data,
    out: Path,
) -> dict[Split, list[Example]]:
    source, test_source = (
        [each for each in examples if each.role == role] for role in ("source", "test_source")
    )
    by_column = data.model_copy(update={"group_by": None})  # To the core, that setting is a pattern.
    splits = split_examples(source, test_source, by_column, lambda each: each.group)
    if times is not None:  # `fit` gets the oldest row first.
        ranks = times.rank().to_numpy()
        splits = {
            split: sorted(rows, key=lambda each: ranks[each.position]) for split, rows in splits.items()
        }
    stored = {name: each.model_dump() for name, each in profile.items()}
    target, group = attrgetter("target"), attrgetter("group")
    splits = drop_copies(splits, by_column, out, classes, target, group, profile=stored)
    check_splits(splits, data, stops_early=False)
    if classes:
        check_classes(
            classes, {split: {each.target for each in members} for split, members in splits.items()}
        )
    return splits


def _write(frame: pd.DataFrame, file: Path) -> None:
    try:
        frame.to_parquet(file)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(
            f"The table cannot be stored: {' '.join(map(str, error.args)):.300}. A column may hold numbers, "
            "text, dates, bytes, paths or flat lists, and only one kind."
        ) from None


def _made_up_row(train: pd.DataFrame, paths: list[str]) -> dict[str, list[Any]] | None:
    """Return an input example of common values and rough means, or None if it would give a row away."""
    row: dict[str, Any] = {}
    for name, column in train.items():
        if column.dtype.kind == "M" and column.count():
            row[name] = f"{column.max():%Y}-01-01"
            continue
        if name in paths or (column.dtype.kind not in "biuf" and describe_type(column) != "str"):
            return None
        sizes = column.value_counts(sort=False)
        value, count = (sizes.index[[sizes.argmax()]].tolist()[0], sizes.max()) if len(sizes) else (0, 0)
        if count < MIN_SHARED_ROWS:
            if column.dtype.kind not in "iuf":
                return None
            value = type(value)(float(f"{np.nan_to_num(column.mean(), posinf=0, neginf=0):.2g}"))
        row[name] = value
    is_a_row = np.logical_and.reduce(
        [train[name].eq(value).to_numpy(bool, na_value=False) for name, value in row.items()]
    ).any()
    return None if is_a_row else {name: [value] for name, value in row.items()}
