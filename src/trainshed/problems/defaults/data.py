"""The default `prepare`: reads a table, or calls the problem's `read`, and splits its rows by content."""

import posixpath
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import digest_of
from trainshed.data.classes import MAX_FRACTIONS, check_classes, list_classes
from trainshed.data.formats.cells import FAULT, NO_NUMBER, SHEET_SPLIT, read_cells, with_types
from trainshed.data.formats.names import FLAGS, SPLIT_COLUMNS, Columns, read_splits, split_named_in
from trainshed.data.formats.tables import is_table
from trainshed.data.frames import example_digests, frame_file
from trainshed.data.prepared import READER_FILE
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_splits, drop_copies, report_source, split_examples
from trainshed.errors import InputError, list_some, suggest
from trainshed.events import Metrics, Note, emit, warn
from trainshed.problems.defaults.settings import Data
from trainshed.problems.problem import EXAMPLES
from trainshed.records import SPLITS, Dataset, Split, Task
from trainshed.serving.columns import as_text, describe_type

FILE_SPLIT, ROLE = "\0file", "\0role"
MIN_SHARED_ROWS = 5  # A value goes into the input example only if this many training rows have it.


class Example(NamedTuple):
    digest: str
    target: str
    name: str
    split: Split | None
    group: str
    role: Role
    position: int


def prepare(
    files: dict[Role, Files], data: Data, out: Path, read: Callable[[Path], Any] | None = None
) -> Dataset:
    parts = [_read_with(read, each, data) if read else _read_tables(each, data) for each in files.values()]
    table = _joined([part.assign(**{ROLE: role}) for role, part in zip(files, parts, strict=True)], data)
    # First, so that a footer or a row of units does not make a column of numbers text.
    table = _with_targets(table, data)
    table = table if read else with_types(table)
    task = data.task or _infer_task(table, data)
    table[data.targets] = table[data.targets].apply(lambda column: _checked_target(column, task))

    given, split_columns = _given_splits(table, data, files)
    roles, table = table[ROLE], table[[name for name in table if not name.startswith("\0")]]
    ignored = [name for name in (*data.ignore, *split_columns) if name not in data.targets]
    if not (features := [name for name in table if name not in (*ignored, *data.targets)]):
        raise InputError(f"{files['source'].origin} has no column to learn from, only {list_some(table)}.")
    paths = [name for name in features if _holds_files(table[name], files)]
    table[paths] = table[paths].map(str, na_action="ignore")
    types = {name: "object" if name in paths else describe_type(table[name]) for name in table}
    for name in (name for name, kind in types.items() if kind == "str"):
        table[name] = table[name].str.normalize("NFC")  # As the served model does.

    digests = example_digests(table[features], paths)
    is_class = task == "classification"
    targets = list(map(as_text, table[data.target])) if is_class else example_digests(table[data.targets])
    groups = _groups(table, data.group_by, digests)
    examples = sorted(
        map(Example, digests, targets, table.index, given, groups, roles, range(len(table))), key=_content
    )
    classes = list_classes(targets) if is_class else []
    splits = _split(examples, classes, data, out)

    frames = {split: table.iloc[[each.position for each in splits[split]]] for split in SPLITS}
    for split, frame in frames.items():
        _write(frame.reset_index(drop=True), frame_file(out, split))
    reader = {
        "target": data.target,
        "columns": {name: types[name] for name in features},
        "ignored": ignored,
        "files": paths,
        "example": _made_up_row(frames["train"][features], paths),
    }
    write_json(out / READER_FILE, reader)
    content = {split: digest_of(list(map(_content, members))) for split, members in splits.items()}
    fit_digest = digest_of([content["train"], content["val"], task, reader | {"ignored": None}])
    emit(Metrics({f"{split}_examples": len(members) for split, members in splits.items()}))
    return Dataset(
        problem=data.problem,
        digest=digest_of([fit_digest, content["test"]]),
        fit_digest=fit_digest,
        sizes={split: len(members) for split, members in splits.items()},
        classes=classes,
        class_titles=classes,
        example_shape=[len(features)],
        task=task,
    )


def as_frame(returned: Any) -> pd.DataFrame:
    """Check what a problem's `read` returned, and name its rows."""
    if not isinstance(returned, pd.DataFrame):
        raise InputError(
            f"`read` returns {type(returned).__name__}, and should return a DataFrame with a row for each "
            f"example:\n\n{EXAMPLES['read']}"
        )
    table = returned.reset_index(drop=not any(returned.index.names)).rename(columns=str)
    if not len(table) or not table.columns.is_unique:
        raise InputError("`read` should return some rows, and give each column a name of its own.")
    return table.set_axis([f"row {number:,}" for number in range(1, len(table) + 1)])


def _content(example: Example) -> tuple[str, str]:
    return example.digest, example.target


def _read_with(read: Callable[[Path], Any], files: Files, data: Data) -> pd.DataFrame:
    """Give `read` the source's one file, or else its folder."""
    locations = data.locations()["source" if files.setting == "data.source" else "test_source"]
    is_one_file = len(files.digests) == 1 and not locations[0].is_folder
    return as_frame(read(files.root / next(iter(files.digests)) if is_one_file else files.root))


def _read_tables(files: Files, data: Data) -> pd.DataFrame:
    names = list(files.digests) if len(files.digests) == 1 else list(filter(is_table, files.digests))
    if not names:
        raise InputError(
            f"{files.origin} holds no table, only {list_some(files.digests) or 'nothing'}. Give CSV, "
            f"Parquet, JSON or a workbook, or add a function that reads your files:\n\n{EXAMPLES['read']}"
        )
    shared = len(posixpath.commonpath(names))  # A folder that holds all the files names no split.
    tables = [
        read_cells(files.root / name, name, data.targets[0], data.limits).assign(
            **{FILE_SPLIT: split_named_in(name[shared:])}
        )
        for name in names
    ]
    return _joined(tables, data)


def _joined(tables: list[pd.DataFrame], data: Data) -> pd.DataFrame:
    """Join tables that have the same columns, among them all that the settings name."""
    named = {"data.target": data.targets, "data.group_by": [data.group_by] if data.group_by else []}
    headers = [[name for name in table if not name.startswith("\0")] for table in tables]
    for table, header in zip(tables, headers, strict=True):
        if FAULT in table:
            raise InputError(table[FAULT].dropna().iloc[0])
        where = table.index[0].rpartition(", ")[0] or "What `read` returns"
        for key, names in named.items():
            if missing := [name for name in names if name not in header]:
                alike = Columns.called(missing[0], header)
                hint = f"Did you mean {alike[0]}?" if alike else suggest(missing[0], header[:40])
                raise InputError(f"{where} has no column {missing[0]}, which {key} names. {hint}")
        if odd := sorted({*header}.symmetric_difference(headers[0]).difference(data.ignore)):
            raise InputError(
                f"{where} has other columns than the first table: only one of them has {list_some(odd)}. "
                "Give tables with the same columns, or list those in data.ignore."
            )
    return pd.concat(tables)


def _with_targets(table: pd.DataFrame, data: Data) -> pd.DataFrame:
    if unknown := [name for name in data.ignore if name not in table]:
        header = [name for name in table if not name.startswith("\0")]
        raise InputError(f"data.ignore names {unknown[0]}, which is no column. {suggest(unknown[0], header)}")
    texts = table[data.targets].astype(object).map(lambda cell: str(cell).strip(), na_action="ignore")
    is_empty = (texts.isna() | texts.isin({"", *NO_NUMBER} - {"None"})).any(axis=1).to_numpy()
    if is_empty.all():
        raise InputError(f"No row has a value for data.target={data.target}.")
    if is_empty.any():
        rows = list_some(table.index[is_empty], separator="; ")
        warn(f"{is_empty.sum():,} row(s) have no target, and are left out: {rows}.")
    return table[~is_empty].copy()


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
    emit(Note(f"taking the task for {task}; data.task overrides that"))
    return task


def _checked_target(column: pd.Series, task: Task) -> pd.Series:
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


def _given_splits(
    table: pd.DataFrame, data: Data, files: dict[Role, Files]
) -> tuple[list[Split | None], list[str]]:
    """Return the split that each row's column, sheet or file gives it, and the columns that give any."""
    columns = Columns({"split": SPLIT_COLUMNS}, [], data.columns, ["split"])
    # Only by its name: a feature may well be called is_valid, or hold the word test.
    named = [name for name in columns.fitting("split", table) if name not in data.targets]
    if data.columns.get("split") and not named:
        raise columns.missing("split", [name for name in table if not name.startswith("\0")], "data.source")
    cells = {name: ["" if pd.isna(cell) else as_text(cell) for cell in table[name]] for name in named}
    splits, used = read_splits(cells, columns, "data.source", table.index)
    for by_name in (table[name] for name in (SHEET_SPLIT, FILE_SPLIT) if name in table):
        splits = [
            own or (other if pd.notna(other) else None) for own, other in zip(splits, by_name, strict=True)
        ]
    width = sum(not name.startswith("\0") for name in table)
    for role, found in files.items():
        own = [split for split, of in zip(splits, table[ROLE], strict=True) if of == role]
        by = f"the column {list_some(used)}" if used else "name"
        report_source(found.setting, f"{len(own):,} rows of {width:,} columns", own, by)
    return splits, used


def _holds_files(column: pd.Series, files: dict[Role, Files]) -> bool:
    first = next(iter(column.dropna()), None)
    roots = tuple(f"{each.root}/" for each in files.values())
    if not (isinstance(first, PurePath) or (isinstance(first, str) and first.startswith(roots))):
        return False
    if missing := [place for place, path in column.dropna().items() if not Path(path).is_file()]:
        raise InputError(f"In {missing[0]}, {column.name} names {column[missing[0]]}, which is no file.")
    return True


def _groups(table: pd.DataFrame, column: str | None, digests: list[str]) -> list[str]:
    if column is None:
        return digests
    if len(empty := table.index[table[column].isna()]):
        raise InputError(f"{empty[0]} has no {column}, which data.group_by names.")
    return example_digests(table[[column]])


def _split(examples: list[Example], classes: list[str], data: Data, out: Path) -> dict[Split, list[Example]]:
    source, test_source = (
        [each for each in examples if each.role == role] for role in ("source", "test_source")
    )
    by_column = data.model_copy(update={"group_by": None})  # To the core, that setting is a pattern.
    splits = split_examples(source, test_source, by_column, lambda each: each.group)
    splits = drop_copies(splits, by_column, out, classes, lambda each: each.target, lambda each: each.group)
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
    row = {}
    for name, column in train.items():
        if name in paths or (column.dtype.kind not in "biuf" and describe_type(column) != "str"):
            return None
        [(value, count)] = Counter(column.dropna().tolist()).most_common(1) or [(0, 0)]
        if count < MIN_SHARED_ROWS:
            if column.dtype.kind not in "iuf":
                return None
            value = type(value)(float(f"{np.nan_to_num(column.mean(), posinf=0, neginf=0):.2g}"))
        row[name] = value
    is_a_row = train.eq(pd.Series(row, dtype=object)).all(axis=1).any()
    return None if is_a_row else {name: [value] for name, value in row.items()}
