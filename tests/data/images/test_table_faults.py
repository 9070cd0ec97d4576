"""A fault in or near a table is reported with its true cause and its place."""

import errno
import os
import re
from pathlib import Path

import pytest

from support import write_files
from trainshed import InputError
from trainshed.data.images.layout import find_examples
from trainshed.data.sources.fetch import open_in_place
from trainshed.problems.images.settings import Data

PETS = {f"{n}.png": label for n, label in enumerate(["cat", "dog"] * 3)}


def write_pets(folder):
    write_files(folder, {name: name for name in PETS})


def labels_in(source, **columns):
    data = Data(source=str(source), columns=columns)
    return {Path(each.name).name: each.label for each in find_examples(open_in_place(data)["source"], data)}


@pytest.fixture
def locked(tmp_path, monkeypatch):
    """A folder of images that cannot be listed. No mode stops root, who may run the tests."""
    folder, scandir = tmp_path / "locked", os.scandir
    write_pets(folder)

    def refusing(path):
        if path == folder:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    return folder


@pytest.mark.parametrize("column", ["path", "Bild"])
@pytest.mark.parametrize("locked_rows", [1, len(PETS)])
def test_an_unreadable_folder_that_a_table_names_is_named(locked, tmp_path, column, locked_rows):
    write_pets(tmp_path / "open")
    rows = "".join(f"open/{name},{label}\n" for name, label in PETS.items())
    write_files(tmp_path, {"all.csv": f"{column},label\n" + rows.replace("open/", "locked/", locked_rows)})
    with pytest.raises(InputError, match=re.escape(f"{locked} cannot be read (Permission denied)")):
        labels_in(tmp_path / "all.csv")


def test_an_unreadable_folder_does_no_harm_in_a_column_that_is_not_needed(locked, tmp_path):
    write_pets(tmp_path / "open")
    rows = "".join(f"{locked}/old-{name},open/{name},{label}\n" for name, label in PETS.items())
    write_files(tmp_path, {"all.csv": f"path,file,label\n{rows}"})
    assert labels_in(tmp_path / "all.csv") == PETS


@pytest.mark.parametrize("folder", ["gone", "all.csv", "x" * 300], ids=["absent", "a file", "too long"])
def test_a_row_whose_folder_does_not_exist_names_no_image(tmp_path, folder):
    write_pets(tmp_path)
    rows = "".join(f"{name},{label}\n" for name, label in PETS.items())
    write_files(tmp_path, {"all.csv": f"path,label\n{rows}{folder}/9.png,cat\n"})
    with pytest.raises(InputError, match="1 of 7 rows name no image"):
        labels_in(tmp_path / "all.csv")


def test_only_a_tables_own_name_makes_it_a_sample_submission(tmp_path):
    folder = tmp_path / "data/submissions"
    write_pets(folder)
    rows = "path,label\n" + "".join(f"{name},{label}\n" for name, label in PETS.items())
    write_files(folder, {"labels.csv": rows, "Sample_Submission.csv": rows.replace("dog", "cat")})
    assert labels_in(tmp_path / "data") == PETS


def one_hot(names):
    return "path,cat,dog\n" + "".join(f"{name},{1 - n % 2},{n % 2}\n" for n, name in enumerate(names))


@pytest.mark.parametrize("columns", [{}, {"label": "cat,dog"}], ids=["found", "named"])
@pytest.mark.parametrize("cell", ["?", "2", "0.5"])
def test_an_odd_cell_of_a_one_hot_table_is_named_with_its_row(tmp_path, columns, cell):
    write_pets(tmp_path / "data")
    write_files(tmp_path / "data", {"all.csv": one_hot(PETS).replace("3.png,0,1", f"3.png,0,{cell}")})
    with pytest.raises(
        InputError, match=re.escape(f"all.csv, line 5: its dog should be 0 or 1, not {cell}.")
    ):
        labels_in(tmp_path / "data", **columns)


def test_an_odd_cell_does_not_cost_a_held_out_table_its_labels(tmp_path):
    held_out = [f"v{name}" for name in PETS]
    write_files(tmp_path / "data", {name: name for name in [*PETS, *held_out]})
    tables = {"train.csv": one_hot(PETS), "val.csv": one_hot(held_out).replace("v0.png,1", "v0.png,l")}
    write_files(tmp_path / "data", tables)
    with pytest.raises(InputError, match=re.escape("val.csv, line 2: its cat should be 0 or 1, not l.")):
        labels_in(tmp_path / "data")


def test_columns_of_counts_are_not_taken_for_one_hot(tmp_path):
    write_pets(tmp_path / "data")
    rows = "".join(f"{name},{n + 10},{n % 2}\n" for n, name in enumerate(PETS))
    write_files(tmp_path / "data", {"all.csv": f"path,age,owners\n{rows}"})
    with pytest.raises(InputError, match=re.escape("has no label. It has: path, age, owners.")):
        labels_in(tmp_path / "data")
