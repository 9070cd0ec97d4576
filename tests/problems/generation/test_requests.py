"""What `trainshed predict` asks a generator for, and where it saves it."""

from pathlib import Path

import pytest

from support import write_files
from trainshed.cli.predict import ImageOutput, predict_in_batches
from trainshed.errors import InputError
from trainshed.problems.generation.predictor import read_inputs
from trainshed.problems.interface import Request


def asked(classes=("3", "7", "a, b", "café"), **typed):
    inputs = read_inputs(
        Request(None, {name: str(value) for name, value in typed.items()}, {"draws": list(classes)}, Path())
    )
    rows = [row for batch in predict_in_batches(inputs, lambda rows: [{}] * len(rows)) for row in batch]
    assert len(rows) == inputs.total
    return [row.get("error") or row["file"] for row in rows]


def test_labels_are_typed_and_a_repeated_one_gets_the_next_seeds(tmp_path, monkeypatch):
    assert asked() == ["3-0.png", "7-0.png", "a__b~2-0.png", "café-0.png"]
    assert asked(input="7, 3,7,", seed=5, count=2) == [
        f"{n}.png" for n in ("7-5", "7-6", "3-5", "3-6", "7-7", "7-8")
    ]
    assert asked(input="a, b") == ["a__b~2-0.png"]
    assert asked(input="cafe\u0301") == ["café-0.png"]
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"3/photo.png": ""})
    assert asked(input="3") == ["3-0.png"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "label,seed\n7,4\n3,\n"),
        ("a.csv", '\ufeffSeed;Class;note\r\n4.0;"7";x\r\n;3.0;y\r\n'),
        ("a.jsonl", '{"label": 7, "seed": 4}\n{"label": "3"}\n'),
        ("a.json", '[{"label": "7", "seed": 4}, 3]'),
    ],
)
def test_a_table_gives_labels_and_perhaps_seeds(tmp_path, name, content):
    write_files(tmp_path, {name: content})
    assert asked(input=tmp_path / name) == ["7-4.png", "3-0.png"]


def test_a_faulty_row_gets_an_error_and_the_rest_go_on(tmp_path):
    write_files(tmp_path, {"a.csv": "label,seed\ncafe,1\n3,-1\n,2\n3,4294967296\n7,1\n"})
    unknown, negative, empty, large, drawn = asked(input=tmp_path / "a.csv")
    assert unknown == "a.csv, line 2: 'cafe' is not a class. Did you mean café?"
    assert "the seed -1 should be" in negative
    assert "the seed 4294967296 should be" in large
    assert (empty, drawn) == ("a.csv, line 4 has no label.", "7-1.png")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"input": "3,9"}, "'9' is neither a class nor a table of labels. The classes are 3, 7"),
        ({"input": ""}, "neither a class"),
        ({"input": "x" * 5000}, "neither a class"),
        ({"input": "absent.csv"}, "There is no file absent.csv"),
        ({"input": "seven.png"}, "generates images, and reads none"),
        ({"count": 10**9}, "at most 1,000,000"),
        ({"seed": 2**32 - 1, "count": 2}, "the last seed can be 4294967295"),
    ],
)
def test_what_cannot_be_generated_is_refused(typed, message):
    with pytest.raises(InputError, match=message):
        asked(**typed)


def test_no_class_can_name_a_file_elsewhere_or_anothers_file():
    names = asked(["../up", "Cat", "cat", "a/b", "a_b", ".hidden", "-rf", "長" * 200])
    assert len({name.casefold() for name in names}) == len(names)
    assert all(name[0] not in ".-" and "/" not in name and len(name.encode()) < 255 for name in names)


def test_the_output_is_a_folder_an_image_or_a_list(tmp_path):
    assert ImageOutput.at(tmp_path / "v1.2") == ImageOutput(tmp_path / "v1.2")
    assert ImageOutput.at(tmp_path / "rows.csv") == ImageOutput(
        tmp_path / "rows", listing=tmp_path / "rows.csv"
    )
    one = ImageOutput.at(tmp_path / "seven.PNG")
    assert one.save([{"file": "7-0.png", "image": b"drawn"}])[0]["file"] == str(tmp_path / "seven.PNG")
    with pytest.raises(InputError, match="holds one image, and 2 are asked for"):
        one.check(2)
    with pytest.raises(InputError, match=r"seven\.PNG is not a folder"):
        ImageOutput.at(tmp_path / "seven.PNG" / "more").check(1)
    with pytest.raises(InputError, match="saved as PNG"):
        ImageOutput.at(tmp_path / "seven.jpg")
    assert (tmp_path / "seven.PNG").read_bytes() == b"drawn"
