"""One item of an Orbax checkpoint: a tree that `_METADATA` describes."""

import functools
import reprlib
from importlib.util import find_spec
from pathlib import Path

from pydantic import BaseModel

from trainshed.errors import InputError, some_of
from trainshed.weights.contents import Array, Keys, Weights
from trainshed.weights.damage import damaged, read_as
from trainshed.weights.pointers import as_written, read_texts
from trainshed.weights.sharding import SHARDING, read_sharding

METADATA, MANIFEST, STRINGS = "_METADATA", "manifest.ocdbt", "_strings.json"
ARRAYS = ("jax.Array", "np.ndarray", "scalar")
EMPTY = {"None": "None", "Dict": "{}", "List": "[]", "Tuple": "()", "NamedTuple": "()"}


class _Key(BaseModel):
    key: str | int


class _Value(BaseModel):
    value_type: str
    skip_deserialize: bool = False


class _Leaf(BaseModel):
    key_metadata: list[_Key]
    value_metadata: _Value


class _Metadata(BaseModel):
    tree_metadata: dict[str, _Leaf]
    use_zarr3: bool = False
    use_ocdbt: bool = False  # Older files do not say.
    store_array_data_equal_to_fill_value: bool = False


def is_item(folder: Path) -> bool:
    """Whole or not."""
    signs = (METADATA, MANIFEST, "ocdbt.process_*", "array_metadatas", "*/.zarray", "*/zarr.json")
    return any(any(folder.glob(sign)) for sign in signs)


def open_sharding(path: Path) -> Weights:
    placements = read_sharding(path)
    if not placements:
        raise damaged(path, "it lists no arrays")
    arrays = {name: Array(tuple(name.split(".")), placement=each) for name, each in placements.items()}
    beside = [f"For shapes and values, give its folder: {path.parent}"] * is_item(path.parent)
    return Weights(path, "Orbax sharding manifest", arrays, notes=beside)


def open_item(folder: Path) -> Weights:
    if not (folder / METADATA).is_file():
        raise damaged(folder, f"it has no {METADATA}")
    metadata = read_as(_Metadata, folder / METADATA)
    placements = read_sharding(folder / SHARDING) if (folder / SHARDING).is_file() else {}
    if find_spec("tensorstore") is None:
        raise InputError(
            f"Reading the arrays of {folder} needs the orbax extra: "
            "in trainshed's folder, `pip install '.[orbax]'`. "
            f"Its {SHARDING} file opens without."
        )
    from trainshed.weights.zarr_arrays import ZarrArrays

    leaves = _leaves(metadata, folder)
    ocdbt = metadata.use_ocdbt or (folder / MANIFEST).exists() or any(folder.glob("ocdbt.process_*"))
    has_index = (folder / MANIFEST).is_file()
    if ocdbt and not has_index and any(kind in ARRAYS for kind in leaves.values()):
        raise damaged(folder, f"it has no {MANIFEST}")
    stored = ZarrArrays(folder, metadata.use_zarr3, has_index, metadata.store_array_data_equal_to_fill_value)
    strings = read_texts(folder / STRINGS) if (folder / STRINGS).is_file() else {}
    arrays: dict[str, Array] = {}
    others: dict[Keys, str] = {}
    for keys, kind in leaves.items():
        name = ".".join(keys)
        if kind in EMPTY:
            others[keys] = EMPTY[kind]
        elif kind == "string":
            if as_written(name) not in strings:
                raise damaged(folder, f"the string {name} is not in {STRINGS}")
            others[keys] = reprlib.repr(strings[as_written(name)])
        elif kind not in ARRAYS and name not in stored:
            others[keys] = f"a {kind}, not read"
        elif name in arrays:
            raise InputError(
                f"{folder} has two arrays that Orbax stored under the one name {name}, so one is lost. "
                "Save it again with no dots in the keys."
            )
        else:
            arrays[name] = Array(keys, *stored.describe(name), placements.get(name))
    gaps = (
        f"Chunks of {some_of(stored.with_gaps)} are absent and read as zeros. The Orbax that saved them "
        "left out chunks of zeros, so a lost one cannot be told from those."
    )
    return Weights(
        folder,
        f"Orbax checkpoint (zarr {3 if metadata.use_zarr3 else 2}{', OCDBT' * ocdbt})",
        arrays,
        {name: functools.partial(stored.read, name) for name in arrays},
        others,
        [gaps] * bool(stored.with_gaps),
    )


def _leaves(metadata: _Metadata, folder: Path) -> dict[Keys, str]:
    """The type of each."""
    leaves = {}
    for leaf in metadata.tree_metadata.values():
        keys, value = tuple(str(each.key) for each in leaf.key_metadata), leaf.value_metadata
        if value.skip_deserialize and value.value_type in ARRAYS:
            raise InputError(
                f"{folder} keeps {'.'.join(keys)} in Orbax's former msgpack file, which trainshed does not "
                "read. Restore it with Orbax, and save it again."
            )
        leaves[keys] = value.value_type
    return leaves
