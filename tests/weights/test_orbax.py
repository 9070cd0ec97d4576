import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorstore as ts

from orbax_writer import LAYOUTS, ODD_NAMES, VALUES
from trainshed.errors import InputError
from trainshed.weights.contents import Device, Mesh
from trainshed.weights.opening import open_weights

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
HARMS = {
    "gone": lambda file: file.unlink(),
    "cut": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "pointer": lambda file: file.write_bytes(POINTER),
}


def stored(array):
    return array.shape, array.dtype.name, array.tobytes()


def read_all(path):
    weights = open_weights(path)
    return {name: stored(weights.read(name)) for name in weights.arrays}


def largest_file(folder):
    return max(filter(lambda file: file.is_file(), folder.rglob("*")), key=lambda file: file.stat().st_size)


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_bit_for_bit(written, layout):
    assert read_all(written / layout) == {name: stored(array) for name, array in VALUES.items()}
    weights = open_weights(written / layout)
    assert {name: (array.shape, array.dtype) for name, array in weights.arrays.items()} == {
        name: stored(array)[:2] for name, array in VALUES.items()
    }
    assert weights.others == {("note",): "'first try'", ("nothing",): "None", ("empty",): "{}"}


def test_placements_are_the_same_with_and_without_the_data(written):
    whole, bare = (open_weights(written / "zarr3-ocdbt" / end) for end in (".", "_sharding"))
    placements = {name: array.placement for name, array in bare.arrays.items()}
    assert placements == {name: array.placement for name, array in whole.arrays.items() if array.placement}
    assert placements["second"] == Device("cpu:1")
    assert placements["rows"] == Mesh((2, 2), ("data", "model"), (("data", "model"), None), (0, 1, 2, 3))
    assert (whole.has_data, bare.has_data) == (True, False)
    with pytest.raises(InputError, match="none of their values"):
        bare.read("rows")


@pytest.mark.parametrize("name", ["odd-ocdbt", "odd-plain"])
def test_odd_keys_keep_their_names(written, name):
    assert read_all(written / name) == dict.fromkeys(ODD_NAMES, stored(VALUES["second"]))
    assert open_weights(written / name).arrays["a.b.c"].keys == ("a.b", "c")
    assert set(open_weights(written / name / "_sharding").arrays) == set(ODD_NAMES)
    assert open_weights(written / name).others == {("texts/a",): "'nested'", ("texts~1b",): "'escaped'"}


def test_two_keys_with_one_stored_name_are_refused(written):
    with pytest.raises(InputError, match=r"under the one name a\.b"):
        open_weights(written / "clash")


def test_a_folder_of_steps_opens_at_the_latest_finished_one(copy):
    run = copy("run")
    unfinished = shutil.copytree(run / "10", run / "11.orbax-checkpoint-tmp-0")
    weights = open_weights(run)
    assert weights.path == run / "10"
    assert set(weights.arrays) == {"params.w", "optimizer.w", "optimizer.count"}
    assert weights.read("params.w").tolist() == [10] * 3
    assert all(words in " ".join(weights.notes) for words in ("latest of 2", unfinished.name, "config"))
    for step in ("9", "10"):
        shutil.rmtree(run / step)
    for path in (run, unfinished, unfinished / "params"):
        with pytest.raises(InputError, match="has not finished"):
            open_weights(path)


def test_a_lone_item_gives_the_same_names_from_each_of_its_folders(copy):
    root = copy("single")
    for path in (root, root / "step_3", root / "step_3" / "default"):
        assert list(open_weights(path).arrays) == ["w"]
    (root / "step_3" / "_CHECKPOINT_METADATA").unlink()  # Older steps have none.
    assert list(open_weights(root).arrays) == list(open_weights(root / "step_3").arrays) == ["w"]


def test_an_empty_step_is_passed_over_and_named(copy):
    root = copy("single")
    (root / "step_4").mkdir()
    weights = open_weights(root)
    assert (weights.path.name, weights.notes[1]) == ("step_3", "Saves that did not finish: step_4.")


def test_a_folder_of_checkpoints_names_them(written):
    with pytest.raises(InputError, match=r"Give one of them: .*clash"):
        open_weights(written)


def test_a_step_that_lost_an_item_is_refused_and_its_other_items_open(copy):
    run = copy("run")
    shutil.rmtree(run / "10" / "optimizer")
    with pytest.raises(InputError, match="lacks the item optimizer"):
        open_weights(run)
    assert list(open_weights(run / "10" / "params").arrays) == ["w"]
    (run / "10" / "optimizer").mkdir()
    with pytest.raises(InputError, match=r"optimizer is damaged .* no _METADATA"):
        open_weights(run)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("zarr2-ocdbt", "_METADATA"),
        ("zarr2-ocdbt", "_strings.json"),
        ("zarr2-ocdbt", "manifest.ocdbt"),
        ("zarr3-ocdbt", "d/*"),
        ("zarr2-plain", "split/.zarray"),
        ("zarr2-plain", "split/1.0"),
        ("zarr3-plain", "split/c/1/0"),
        ("zarr3-plain", "dense.bias/c/0"),
    ],
)
def test_a_harmed_file_is_an_error_and_never_zeros(copy, layout, pattern, harm):
    folder = copy(layout)
    HARMS[harm](next(folder.glob(pattern)))
    with pytest.raises(InputError, match="git lfs pull" if harm == "pointer" else "is damaged") as caught:
        read_all(folder)
    assert len(str(caught.value).replace(str(folder), "")) < 300


@pytest.mark.parametrize("harm", ["gone", "cut", "pointer"])
@pytest.mark.parametrize("deep", [False, True])
def test_a_short_data_file_shows_before_any_array_is_read(copy, written, deep, harm):
    folder = copy("zarr2-ocdbt")
    if deep:  # A large model's index has several levels.
        (folder / "manifest.ocdbt").unlink()
        shutil.rmtree(folder / "ocdbt.process_0")
        source = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{written}/zarr2-ocdbt/"}).result()
        config = {"max_decoded_node_bytes": 400, "max_inline_value_bytes": 300}
        target = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/", "config": config}).result()
        for key in source.list().result():
            target[key] = source[key]
        assert ts.ocdbt.dump(target.base).result()["versions"][-1]["root_height"] > 0
        assert read_all(folder) == read_all(written / "zarr2-ocdbt")
    HARMS[harm](file := largest_file(folder))
    with pytest.raises(InputError, match=file.name):
        open_weights(folder)


def test_chunks_that_an_older_orbax_left_out_are_zeros_with_a_remark(copy):
    folder = copy("zarr3-plain")
    (folder / "dense.bias" / "c" / "0").unlink()
    edit_json(folder / "_METADATA", lambda content: content.pop("store_array_data_equal_to_fill_value"))
    weights = open_weights(folder)
    assert stored(weights.read("dense.bias")) == stored(np.zeros(48, np.float32))
    assert "Chunks of dense.bias are absent" in weights.notes[0]


def test_an_array_in_the_former_msgpack_file_is_not_passed_over(copy):
    folder = copy("zarr2-plain")
    edit_json(
        folder / "_METADATA",
        lambda content: content["tree_metadata"]["('step',)"]["value_metadata"].update(skip_deserialize=True),
    )
    with pytest.raises(InputError, match=r"keeps step in .* msgpack"):
        open_weights(folder)


def test_no_framework_is_imported_and_only_the_data_needs_tensorstore(written):
    script = """
import sys
from trainshed.cli.main import main
sys.modules["tensorstore"] = None
assert main(["inspect", "_sharding"]) == 0
assert main(["inspect", "."]) == 2
del sys.modules["tensorstore"]
assert main(["inspect", "."]) == 0
assert not {"jax", "orbax", "tensorflow", "torch", "mlflow", "prefect"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=written / "zarr2-ocdbt", capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"pip install '.[orbax]'" in done.stderr
