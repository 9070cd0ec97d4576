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
