import base64
import json

import pytest

from trainshed.errors import InputError
from trainshed.weights.contents import Device, Mesh, describe_devices
from trainshed.weights.opening import open_weights

ON_A_GPU = json.dumps({"sharding_type": "SingleDeviceSharding", "device_str": "cuda:0"})


def encoded(name):
    return base64.urlsafe_b64encode(name.encode()).decode()


def test_a_folder_with_only_a_manifest_opens_as_that(tmp_path):
    (tmp_path / "_sharding").write_text(json.dumps({encoded("gn1.scale.value"): ON_A_GPU}), "utf-8-sig")
    weights = open_weights(tmp_path)
    assert not weights.has_data
    assert weights.arrays["gn1.scale.value"].placement == Device("cuda:0")
    assert open_weights((tmp_path / "_sharding").rename(tmp_path / "unet.json")).arrays == weights.arrays


def test_older_files_have_plain_names_and_no_device_ids(tmp_path):
    mesh = json.dumps({"shape": [8], "axis_names": ["x"], "partition_spec": [None, "x"]})
    names = ["params.kernel", "step", encoded("abc")]
    (tmp_path / "_sharding").write_text(json.dumps(dict.fromkeys(names, mesh) | {"mlp": {"linear.w": mesh}}))
    arrays = open_weights(tmp_path).arrays
    assert list(arrays) == [*names, "mlp/linear.w"]
    assert str(arrays["step"].placement) == "mesh(x=8) P(None, x)"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "Invalid JSON"),
        ("[]", "should be an object"),
        ("{}", "lists no arrays"),
        ({"a.b": 3}, "a.b is not a string"),
        ({"a.b": ON_A_GPU[:-3]}, "placement of a.b"),
        ({"a.b": '{"sharding_type": "SingleDeviceSharding"}'}, "names no device"),
        ({"a.b": '{"shape": [2, 2], "axis_names": ["x"], "partition_spec": []}'}, "a name for each axis"),
        (dict.fromkeys([encoded("a"), encoded("b"), "Yw="], ON_A_GPU), "Yw= is not base64"),
    ],
)
def test_a_damaged_manifest_says_what_is_wrong(tmp_path, content, cause):
    (tmp_path / "_sharding").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=f"_sharding is damaged.*{cause}"):
        open_weights(tmp_path / "_sharding")


def test_devices_are_held_against_the_machine():
    names = ["cuda:0", "cuda:1", "gpu:2", "cuda(id=0)", "TFRT_CPU_0", "cpu:3", "rocm:0", "cuda:0"]
    lacking, here, unknown = describe_devices(list(map(Device, names)), gpus=1)
    assert "lacks cuda:1, gpu:2, cpu:3, so" in lacking
    assert here == "This machine has cuda:0, cuda(id=0), TFRT_CPU_0."
    assert unknown == "Only JAX can tell whether this machine has rocm:0."


def test_no_platform_is_made_up_for_a_mesh():
    said = " ".join(describe_devices([Mesh((2,), ("x",), ("x",), (2, 3))], gpus=4))
    assert "2 device(s) (ids 2, 3), of a kind that is not recorded" in said
    assert "lacks" not in said
