import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

from made_jets import make_jets, write_jets
from support import write_files, write_image
from trainshed.cli.predict import RowWriter, predict_in_batches
from trainshed.problems.images.predictor import read_inputs as images_of
from trainshed.problems.interface import Inputs, Item, Request
from trainshed.problems.jets.predictor import read_inputs as jets_of
from trainshed.problems.qa.predictor import read_inputs as questions_of

METADATA = {"features": "jet", "pad_value": 0, "max_passage_chars": 5_000_000}


def echoed(reader, path, **metadata):
    inputs = reader(Request(path, {}, METADATA | metadata, path.parent))
    rows = [row for batch in predict_in_batches(inputs, lambda given: given) for row in batch]
    assert len(rows) == inputs.total
    return rows


def test_a_batch_is_read_only_when_the_one_before_it_has_been_taken():
    read = []
    items = (Item({"input": number}, lambda n=number: read.append(n) or {}) for number in range(10))
    batches = predict_in_batches(Inputs(items, 10, 4, ("input",)), lambda given: given)
    assert (len(next(batches)), read) == (4, [0, 1, 2, 3])
    assert list(map(len, batches)) == [4, 2]


def test_jets_need_no_labels_and_a_bad_file_is_one_row(tmp_path):
    jets, labels = make_jets(2)
    folder = tmp_path / "jets"
    write_jets(folder / "a.npz", X_train=jets, X_test=jets[:1], y_test=labels[:1])
    write_jets(folder / "b.npz", X=jets[..., :3])
    write_jets(folder / "c.npz", X=jets[0])
    np.savez(folder / "d.npz", jets)
    np.save(folder / "e.npy", jets)
    np.save(folder / "f.npy", np.array([[1], None], object))
    write_files(folder, {"g.npz": "-", "h.npy": ""})
    rows = {row["input"].removeprefix(f"{folder}/"): row for row in echoed(jets_of, folder, columns=4)}
    assert [name for name in rows if "error" in rows[name]] == ["b.npz", "c.npz", "f.npy", "g.npz", "h.npy"]
    assert "has 3 features a particle, and the model takes 4" in rows["b.npz"]["error"]
    for name in ("a.npz:X_train#1", "d.npz#1", "e.npy#1"):
        assert np.array_equal(rows[name]["particles"], jets[1])


@pytest.mark.parametrize("seed", range(20))
def test_a_broken_line_costs_only_its_own_question(tmp_path, seed):
    random = np.random.default_rng(seed)
    lines = [json.dumps({"id": f"q{n}", "question": "Who?", "context": f"Ann {n}."}) for n in range(8)]
    broken = set(random.choice(8, 3))
    for number in broken:
        lines[number] = lines[number][: random.integers(1, len(lines[number]))]
    write_files(tmp_path, {"q.jsonl": "\n".join(lines)})
    rows = echoed(questions_of, tmp_path / "q.jsonl")
    assert [row["id"] for row in rows] == [None if n in broken else f"q{n}" for n in range(8)]
    assert all(f"line {number + 1}" in rows[number]["error"] for number in broken)


def test_a_faulty_question_keeps_its_place_and_its_id(tmp_path):
    nested = {"paragraphs": [{"context": "Ann.", "qas": [{"id": 7}, 3, {"id": 9, "question": "Who?"}]}]}
    table = 'question,context\nWho?,"Ann\nWhy?,Rain, wind\nHow?,\nWhen?,Noon\n'
    write_files(tmp_path, {"in/a.json": json.dumps({"data": [nested]}), "in/b.csv": table, "in/c.csv": ""})
    rows = echoed(questions_of, tmp_path / "in")
    assert [(row["input"][-5:], row.get("id"), "error" in row) for row in rows] == [
        *((".json", "7", True), (".json", None, True), (".json", "9", False)),
        *(("b.csv", "1", True), ("b.csv", "2", True), ("b.csv", "3", True), ("b.csv", "4", False)),
        ("c.csv", None, True),
    ]


def test_no_cell_becomes_a_formula_and_json_keeps_the_text_as_it_is():
    texts = ["=A1", "+x", "@x", "-2+3", " =1", "-1", "-0.5", 'a,"b"\nc', "é"]
    rows = [{"answer": text} for text in texts]
    table = csv.reader(io.StringIO(RowWriter("csv", ["answer"], []).lines(rows).decode()))
    assert [cell for cell, _ in table] == [*(f"'{text}" for text in texts[:5]), *texts[5:]]
    assert list(map(json.loads, RowWriter("jsonl", ["answer"], []).lines(rows).splitlines())) == rows


def test_images_are_found_as_training_finds_them_and_a_vast_file_is_not_read(tmp_path):
    write_image(tmp_path / "in/a.DAT")
    write_files(tmp_path / "in", {"b": b"\0\0\0\x18ftypheic", "c.jpg": "", "._a.DAT": "-", "notes": "-"})
    write_files(tmp_path / "in", {"t10k-images-idx3-ubyte": b"\0\0\x08\3" + b"\x7f" * 12})
    os.truncate(tmp_path / "in/c.jpg", 10**10)
    rows = {Path(row["input"]).name: row.get("error", "") for row in echoed(images_of, tmp_path / "in")}
    assert list(rows) == ["a.DAT", "b", "c.jpg", "t10k-images-idx3-ubyte"]
    assert rows["c.jpg"].startswith("It has 10,000,000,000 bytes")
    assert "declares an array of" in rows["t10k-images-idx3-ubyte"]
