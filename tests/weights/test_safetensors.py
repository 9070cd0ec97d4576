import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from orbax_writer import VALUES
from trainshed.errors import InputError
from trainshed.weights.opening import open_weights

SHARDS = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}


def test_a_file_reads_bit_for_bit_under_any_name(tmp_path):
    values = VALUES | {"none": np.zeros((0, 3), np.int8)}
    save_file(values, tmp_path / "4d7a")
    weights = open_weights(tmp_path / "4d7a")
    assert set(weights.arrays) == set(values)
    for name, array in values.items():
        found = weights.read(name)
        assert (found.shape, found.dtype, found.tobytes()) == (array.shape, array.dtype, array.tobytes())


@pytest.mark.parametrize("indexed", [True, False])
def test_a_sharded_folder_needs_every_shard(tmp_path, indexed):
    for name, file in SHARDS.items():
        save_file({name: np.ones(2)}, tmp_path / file)
    if indexed:
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": SHARDS}))
    assert list(open_weights(tmp_path).arrays) == ["a", "b"]
    (tmp_path / SHARDS["b"]).unlink()
    with pytest.raises(InputError, match=f"{SHARDS['b']} is missing"):
        open_weights(tmp_path)


def test_unrelated_files_are_not_taken_for_one_model(tmp_path):
    for name in ("first", "second"):
        save_file({name: np.ones(2)}, tmp_path / f"{name}.safetensors")
    with pytest.raises(InputError, match="several files"):
        open_weights(tmp_path)


def test_a_cut_file_and_a_pointer_are_refused(tmp_path):
    save_file({"a": np.ones(9)}, file := tmp_path / "model.safetensors")
    whole = file.read_bytes()
    for content, cause in [(whole[:-1], "damaged"), (b"", "damaged"), (b"version https://git-lfs.", "LFS")]:
        file.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            open_weights(tmp_path)
