import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import random
import tracemalloc

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from trainshed import InputError
from trainshed.data.formats.label_columns import COLUMNS, Table, label_columns, read_labels
from trainshed.data.formats.limits import Limits
from trainshed.data.formats.tables import read_items, read_rows

LABELS = ["cat", "Grün", "猫", "01", "1", "1.5", "a, b", "a; b", 'say "hi"', "two\nlines", "a\u2028b", "=1+1"]


def saved(rows, generator):
    """In one of the ways that people and their programs do."""
    header = [generator.choice(names) for names in (["path", "File Name", "ID"], ["label", "LABEL", "Class"])]
    objects = [dict(zip(header, row, strict=True)) for row in rows]
    form = generator.choice([*",;\t|", "lines", "array"])
    if form == "array":
        text = json.dumps(objects, indent=generator.choice([None, 2]), ensure_ascii=False)
    elif form == "lines":
        text = "".join(json.dumps(each) + "\n" * generator.randint(1, 2) for each in objects)
    else:
        file = io.StringIO()
        quoting = generator.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        writer = csv.writer(file, delimiter=form, quoting=quoting, lineterminator="\n")
        writer.writerows(generator.choice([[], [["Our photos, 2025"], []], [["", ""]]]))
        for row in [header, *rows]:
            writer.writerows([row, *generator.choice([[], [], [[]], [["", ""]]])])
        text = file.getvalue().removesuffix(generator.choice(["", "\n"]))
    return (
        generator.choice(["", "\ufeff"]) + text.replace("\n", generator.choice(["\n", "\r\n", "\r"]))
    ).encode()


@pytest.fixture
def read(tmp_path):
    def read(content, name="mine"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        table = Table.of(read_items(tmp_path / name, name, COLUMNS), name, embed=None)
        paths, labels = COLUMNS.fitting("path", table.cells), label_columns(table, list(table.cells), COLUMNS)
        if not (paths and labels):
            raise COLUMNS.missing("label", table.cells, name)
        return list(zip(table.texts[paths[0]], read_labels(table, labels, COLUMNS), strict=True))

    return read


def test_a_table_reads_alike_however_it_was_saved(read):
    generator = random.Random(0)
    for _ in range(200):
        rows = [(f"é {n}.jpg", generator.choice(LABELS)) for n in range(generator.choice([1, 2, 25]))]
        assert read(saved(rows, generator)) == rows


def test_a_damaged_table_gives_rows_or_a_message_that_names_it(read):
    generator, refused = random.Random(1), 0
    for _ in range(300):
        content = bytearray(saved([(f"{n}.jpg", label) for n, label in enumerate(LABELS)], generator))
        for _ in range(2):
            content[generator.randrange(len(content))] = generator.choice(b'"\0\n,;[{\\\xff')
        try:
            assert read(content)
        except InputError as error:
            assert str(error).startswith("mine")
            refused += 1
    assert 0 < refused < 300


def test_a_whole_number_is_one_label_however_a_program_wrote_it_and_text_stays_text(read):
    spellings = ["12", "12.0", "12.00", "1.200000000000000000e+01", "012", "1.20", "1e3"]
    labels = [label for _, label in read("id,label\n" + "".join(f"7,{each}\n" for each in spellings))]
    assert labels == ["12", "12", "12", "12", "012", "1.20", "1e3"]
    assert read('[{"id": 7, "label": 12}, {"id": 8, "label": 12.0}]') == [("7", "12"), ("8", "12")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\n1.jpg,Grün\n".encode("cp1252"), r"is not UTF-8 text \(line 2\)"),
        ("path,label\n".encode("utf-16-le"), "is not UTF-8 text"),
        ('[{"path": ' * 5000, "nested too deeply"),
        ('{"path": "1.jpg", "label": "\\ud83d"}', "its label should be one text"),
        ('[{"path": "1.jpg", "label": 1}, 2]', "item 2 should be one object"),
        ('{"path": "1.jpg", "label": 1}\n\n{"path"\n', "line 3 is not valid JSON"),
        (gzip.compress(b"path,label\n1.jpg,cat\n")[:-9], "is a gzip file that is cut short"),
        (b"\x89HDF\r\n\x1a\n\xff", "is an HDF5 file"),
        (pickle.dumps({"path": "1.jpg"}), "is a pickle"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "`git lfs pull`"),
        ("<!DOCTYPE html><title>Sign in</title>", "is a web page"),
        ("path,label,label\n1.jpg,cat,dog\n", "label and label, and each could be the label"),
    ],
    ids=[
        "latin",
        "utf-16",
        "deep",
        "half an emoji",
        "no object",
        "cut",
        *["gz", "hdf", "pickle", "lfs", "html", "twice"],
    ],
)
def test_a_faulty_table_is_named(read, content, message):
    with pytest.raises(InputError, match=f"^mine.*{message}"):
        read(content)


@pytest.mark.parametrize("name", ["long.csv", "long.jsonl", "long.parquet"])
def test_a_long_table_is_not_held_in_memory(tmp_path, name):
    rows = [{"path": "x" * 1000, "label": "a"}] * 5000
    if name == "long.parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / name)
    else:
        lines = map(json.dumps, rows) if name == "long.jsonl" else ["path,label", *["x" * 1000 + ",a"] * 5000]
        (tmp_path / name).write_text("\n".join(lines))
    tracemalloc.start()
    try:
        count = sum(row.value == rows[0] for row in read_rows(tmp_path / name, name, COLUMNS))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (count, peak < 3_000_000) == (5000, True)


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_compressed_table_reads_as_the_plain_one(read, ending):
    generator, rows = random.Random(2), [(f"{n}.jpg", label) for n, label in enumerate(LABELS)]
    for name in [f"mine.{ending}", "mine"] * 6:
        assert read(COMPRESSORS[ending](saved(rows, generator)), name) == rows


def test_a_compressed_table_is_refused_as_soon_as_it_is_past_the_limit(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0" * 10**7)[:-9])  # Its end is never reached.
    with pytest.raises(InputError, match=r"past data\.max_unpacked_gb"):
        read_rows(tmp_path / "a.csv.gz", "a.csv.gz", COLUMNS, Limits(max_unpacked_gb=0.001))


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_workbook_gives_its_one_sheet_that_is_a_table_of_labels(read):
    rows = [["Our photos"], [], [None, "File", "Class"], [None, 7, 12], [], [None, "008", "01"]]
    content = workbook(Notes=[["Taken by", "Ann"]], Labels=rows, Hidden=[["path", "label"], ["old", "cat"]])
    assert read(content, "mine.xlsx") == [("7", "12"), ("008", "01")]
    with pytest.raises(InputError, match="has the sheets May, June, and each could be the table"):
        read(workbook(May=rows, June=rows), "mine.xlsx")
    with pytest.raises(InputError, match="is damaged, locked by a password, or not a workbook"):
        read(content[:-30], "mine.xlsx")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (['["cat"]', "['dog']", "[]", "[3]", '{"choices": ["cat"]}'], ["cat", "dog", "", "3", "cat"]),
        (["hot dog", "dog", "not hot dog"], None),
        (["tench, Tinca tinca", "goldfish"], None),
        ([f"{colour} {shape}" for colour in "rgb" for shape in "xyz"], None),
    ],
)
def test_one_label_may_be_a_list_of_one_or_several_words(read, cells, labels):
    content = json.dumps([{"id": 1, "label": cell} for cell in cells])
    assert [label for _, label in read(content)] == (labels or cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["cat", ["cat", "dog"]],
        ["cat", "['cat' 'dog']"],
        ["cat", "[0 3]"],
        ["cat", '{"choices": ["cat", "dog"]}'],
        ["scab", "scab rust", "rust"],
        ["Mass", "Effusion|Mass"],
        ["0", "16 0", "16"],
        ["a b", "a b c", "a c", "a b c d", "b d", "a d"],
    ],
)
def test_several_labels_for_an_image_are_refused_however_they_are_joined(read, cells):
    with pytest.raises(InputError, match=r"item \d has several labels"):
        read(json.dumps([{"id": 1, "label": cell} for cell in cells]))
