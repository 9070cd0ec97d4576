import csv
import io
import json
import math

import numpy as np
import pytest
from PIL import Image

from support import command, write_files, write_image
from trainshed.data.formats.idx import write_idx


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_folder_gets_evaluates_scores_and_an_error_row_for_each_bad_file(project, capsys):
    folder = project.photos / "val"
    whole = (folder / "red/100.png").read_bytes()
    write_files(folder, {"green/cut.png": whole[:60], "a.jpg": "", "notes.txt": "-", ".DS_Store": "-"})
    (folder / "gone.png").symlink_to("nowhere")
    done = command(capsys, "predict", "colours", folder, "--probabilities")
    rows = {row["input"].removeprefix(f"{folder}/"): row for row in rows_of(done)}
    assert list(rows) == sorted(rows)
    errors = {name: rows.pop(name)["error"] for name in list(rows) if "error" in rows[name]}
    assert list(errors) == ["a.jpg", "gone.png", "green/cut.png"]
    assert "empty" in errors["a.jpg"]
    assert "3 of 15 inputs got an error row" in done.stderr
    assert "left out: notes.txt" in done.stderr
    truths = [(name.split("/")[0], row) for name, row in rows.items()]
    scores = {
        "test_accuracy": np.mean([row["label"] == truth for truth, row in truths]),
        "test_loss": -np.mean([math.log(row["probabilities"][truth]) for truth, row in truths]),
    }
    assert scores == pytest.approx({name: project.first["metrics"][name] for name in scores}, abs=1e-6)


def test_a_table_of_paths_gives_a_table_whose_cells_stay_text(project, capsys):
    for name, colour in {"=1+1.png": "red", "é, ü/a.png": "blue"}.items():
        write_image(project.root / "new" / name, colour)
    table = '\ufeffTo do\r\nNo;File Name\r\n1;=1+1.png\r\n2;\r\n3;"open\r\n4;é, ü\\a.png\r\n5;lost.png\r\n'
    write_files(project.root, {"new/list.csv": table})
    output = project.root / "latest.csv"
    write_files(project.root, {"answers/monday.csv": "old"})
    output.symlink_to("answers/monday.csv")
    done = command(capsys, "predict", "colours/1", project.root / "new/list.csv", "--output", output)
    assert (done.returncode, done.stdout) == (0, "")
    assert output.is_symlink()
    rows = list(csv.DictReader(io.StringIO(output.read_text())))
    assert list(rows[0]) == ["input", "label", "probability", "error"]
    assert [(row["input"], row["label"], bool(row["error"])) for row in rows] == [
        ("'=1+1.png", "red", False),
        ("list.csv, line 4", "", True),
        ("list.csv, line 5", "", True),
        ("é, ü\\a.png", "blue", False),
        ("lost.png", "", True),
    ]


def test_an_idx_file_gets_the_answers_of_its_images(project, tmp_path, capsys):
    greys = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)
    (tmp_path / "greys").mkdir()
    write_idx(tmp_path / "greys/t10k-images-idx3-ubyte", greys)
    for number, pixels in enumerate(greys):
        Image.fromarray(pixels).save(tmp_path / f"greys/{number}.png")
    rows = rows_of(command(capsys, "predict", "colours@champion", tmp_path / "greys"))
    assert list(rows[-1]) == ["input", "label", "probability"]
    assert rows[-1]["input"].endswith("ubyte#2")
    chances = [row["probability"] for row in rows]
    assert chances[:3] == pytest.approx(chances[3:])


def test_what_cannot_be_answered_is_refused_and_leaves_the_output_alone(project, tmp_path, capsys):
    files = {"out.csv": "kept", "a.zip": "", "bad.png": "-", "names.csv": "who\nAnn\n", "text/a.txt": "-"}
    write_files(tmp_path, files)
    for arguments, message in [
        ([tmp_path / "missing"], "neither a file nor a folder"),
        ([tmp_path / "a.zip"], "Unpack it"),
        ([tmp_path / "text"], "holds no images, only a.txt"),
        ([tmp_path / "names.csv"], "has no path. It has: who"),
        ([tmp_path / "bad.png"], "not one of JPEG"),
        ([tmp_path / "out.csv"], "is the input"),
        (["--question", "Why?"], "does not answer questions"),
    ]:
        done = command(capsys, "predict", "colours", *arguments, "--output", tmp_path / "out.csv")
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert (tmp_path / "out.csv").read_text() == "kept"
    for name, target in {"to-a-folder": "text", "to-itself": "to-itself", "to-a-device": "/dev/null"}.items():
        (tmp_path / name).symlink_to(target)
        done = command(capsys, "predict", "colours", tmp_path / "bad.png", "--output", tmp_path / name)
        assert (done.returncode, "not a plain file" in done.stderr) == (2, True), done.stderr
