import csv
import io
import json
import random
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from trainshed import InputError
from trainshed.formats.labels import COLUMNS, read_labels
from trainshed.formats.rows import read_rows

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
        return [(row.path, row.label) for row in read_labels(tmp_path / name, name)]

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
            assert all(path for path, _ in read(content))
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
    ],
    ids=["latin", "utf-16", "deep", "half an emoji", "no object", "cut"],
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
