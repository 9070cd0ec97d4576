import json
import shutil

import numpy as np
import pytest
from safetensors import deserialize, safe_open
from safetensors.numpy import load_file, save, save_file

from orbax_writer import VALUES
from support import command, write_files
from trainshed.tracking.registry import find_registered


def snapshot(folder):
    return {file: file.stat().st_mtime_ns for file in [folder, *folder.rglob("*")]}


def test_the_tree_has_placements_totals_and_what_the_machine_lacks(written, capsys):
    before = snapshot(written)
    done = command(capsys, "inspect", written / "zarr3-ocdbt")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[2:5] == ["dense", "bias 48 float32 cpu:0", "kernel 64 x 48 float32 cpu:0"]
    assert "split 32 x 64 float32 mesh(data=2, model=2) P(data, model)" in lines
    assert {"step scalar int64", "note 'first try'", "half 6 x 5 bfloat16 cpu:0"} < set(lines)
    assert f"{sum(array.size for array in VALUES.values()):,} parameters, 20.9 kB" in done.stdout
    assert "This machine lacks cpu:1" in done.stdout
    assert snapshot(written) == before


def test_names_cannot_steer_the_terminal_and_numbers_count_up(written, capsys):
    shown = command(capsys, "inspect", written / "odd-ocdbt").stdout
    assert "\x1b" not in shown and r"clear\x1b[2J" in shown
    assert shown.index("\n  2 ") < shown.index("\n  10 ")


def test_json_stands_alone_and_has_null_for_the_unknown(written, capsys):
    done = command(capsys, "inspect", written / "single", "--json")
    array = {"name": "w", "device": "cpu:0", "shape": [3], "dtype": "float32", "mesh": None}
    assert json.loads(done.stdout)["arrays"] == [array]
    assert "latest of 1" in done.stderr
    done = command(capsys, "inspect", written / "single/step_3/default/_sharding", "--json")
    assert json.loads(done.stdout) == {
        "arrays": [array | {"shape": None, "dtype": None}],
        "totals": {"arrays": 1, "parameters": None, "bytes": None},
    }


def test_an_export_is_what_the_library_writes_for_the_saved_values(written, tmp_path, capsys):
    file = tmp_path / "new" / "out.safetensors"
    assert command(capsys, "inspect", written / "zarr2-ocdbt", "--export", file).returncode == 0
    assert dict(deserialize(file.read_bytes())) == dict(deserialize(save(VALUES)))


def test_a_cut_chunk_is_one_message_and_leaves_an_earlier_export_alone(copy, tmp_path, capsys):
    chunk = copy("zarr2-plain") / "split" / "1.1"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    write_files(tmp_path, {"out/old.safetensors": "earlier"})
    for more in ([], ["--export", tmp_path / "out/old.safetensors"]):
        done = command(capsys, "inspect", chunk.parents[1], *more)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert "split cannot be read" in done.stderr
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("zarr2-ocdbt/_sharding", "out.safetensors", "none of their values"),
        ("nibbles", "out.safetensors", "cannot hold packed (int4)"),
        ("zarr2-ocdbt", "out.npz", "must end in .safetensors"),
    ],
)
def test_an_export_that_cannot_be_is_refused(written, tmp_path, capsys, source, output, cause):
    done = command(capsys, "inspect", written / source, "--export", tmp_path / output)
    assert done.returncode == 2 and cause in done.stderr
    assert not (tmp_path / output).exists()


def test_an_export_never_touches_its_input(tmp_path, capsys):
    """Hugging Face's cache keeps a model's folder as links to files elsewhere."""
    save_file({"a": np.ones(2)}, blob := tmp_path / "blob.safetensors", {"format": "pt"})
    (folder := tmp_path / "model").mkdir()
    (folder / "model.safetensors").symlink_to(blob)
    before = snapshot(tmp_path)
    for output in (blob, folder / "model.safetensors", folder / "other.safetensors"):
        assert "is the input" in command(capsys, "inspect", folder, "--export", output).stderr
    assert snapshot(tmp_path) == before
    command(capsys, "inspect", folder, "--export", tmp_path / "out.safetensors")
    assert safe_open(tmp_path / "out.safetensors", "numpy").metadata() == {"format": "pt"}


def test_a_wrong_path_or_name_says_what_is_taken(project, tmp_path, capsys):
    for typed, cause in [
        (tmp_path / "absent", "neither a file nor a folder. Give"),
        (project.photos, "holds no weights"),
        ("colors", "Did you mean colours?"),
        ("gs://bucket/run", "Download a remote one first"),
    ]:
        done = command(capsys, "inspect", typed)
        assert done.returncode == 2 and cause in done.stderr


def test_a_registered_keras_model_exports_its_stored_weights(project, tmp_path, capsys):
    file = tmp_path / "colours.safetensors"
    done = command(capsys, "inspect", "colours@champion", "--export", file)
    assert done.stdout.startswith("colours/1: registered Keras model"), done.stderr
    assert {name: array.shape for name, array in load_file(file).items()} == {
        "sequential.dense.kernel": (192, 8),
        "sequential.dense.bias": (8,),
        "sequential.dense_1.kernel": (8, 3),
        "sequential.dense_1.bias": (3,),
    }
    registry, version = find_registered("colours")
    (scratch := tmp_path / "fetched").mkdir()
    [variables] = registry.fetch(version, scratch).folder.rglob("variables.data-*")
    assert all(array.tobytes() in variables.read_bytes() for array in load_file(file).values())


def test_a_registered_model_with_safetensors_is_listed(project, tmp_path, capsys):
    folder = tmp_path / "encoder"
    write_files(folder, {"MLmodel": "flavors: {}", "data/checkpoint/model.safetensors": save(VALUES)})
    project.mlflow.create_model_version("colours", folder.as_uri())
    done = command(capsys, "inspect", "colours/2", "--json")
    assert {array["name"] for array in json.loads(done.stdout)["arrays"]} == set(VALUES)
    shutil.rmtree(folder / "data")
    assert "weights of colours/2 cannot be read" in command(capsys, "inspect", "colours/2").stderr
