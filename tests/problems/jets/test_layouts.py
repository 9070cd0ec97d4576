"""The formats and names under which jets arrive."""

import gzip
import pickle
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest

from made_jets import make_jets, prepared_jets
from support import warnings
from trainshed import InputError
from trainshed.cli.predict import predict_in_batches
from trainshed.data.formats import arrays as named_arrays
from trainshed.data.formats.limits import Limits
from trainshed.data.locations import list_files
from trainshed.data.sources.fetch import Files
from trainshed.problems.interface import Request
from trainshed.problems.jets.layout import describe_layout
from trainshed.problems.jets.predictor import read_inputs
from trainshed.problems.jets.settings import Data
from trainshed.serving.particles import Reader

X, Y = make_jets()
REAL = X.any(axis=2, keepdims=True)
TRAIN, TEST = slice(90), slice(90, None)
READER = Reader("jet", 0, 4)


def save(folder, files):
    """An .npy file takes an array, and any other a dictionary. What is not an .npz file is HDF5."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif name.endswith(".npy"):
            np.save(path, content)
        elif name.endswith(".npz"):
            np.savez(path, **content)
        else:
            with h5py.File(path, "w") as file:
                file.update(content)
    return folder


@pytest.fixture
def read(tmp_path_factory):
    def read(files, **settings):
        scratch = tmp_path_factory.mktemp("jets")
        return prepared_jets(save(scratch / "data", files), scratch, **settings)

    return read


def predicted(path):
    inputs = read_inputs(Request(path, {}, vars(READER), path.parent))
    return [row for batch in predict_in_batches(inputs, lambda given: given) for row in batch]


def split_as(train_x, train_y, test_x, test_y):
    return {train_x: X[TRAIN], train_y: Y[TRAIN], test_x: X[TEST], test_y: Y[TEST]}


POOLED = {
    "HDF5": {"jets.h5": {"X": X, "y": Y}},
    "HDF5 under another ending": {"jets.dat": {"X": X, "y": Y}, "README.md": b"Our jets."},
    "one array of each shape": {"jets.hdf5": {"events/constituents": X, "events/pid": Y, "names": ["a"]}},
    "text of any length": {"jets.h5": {"X": X, "y": Y.astype(str).tolist()}},
    "soft links": {"jets.h5": {"a/b": X, "a/c": Y, "d": Y + 1, "y": h5py.SoftLink("/a/c")}},
    "a group for each part": {"jets.h5": {"a/X": X[TRAIN], "a/y": Y[TRAIN], "b/X": X[TEST], "b/y": Y[TEST]}},
    "no names": {"jets.npz": {"arr_0": X, "arr_1": Y}},
    "a pair": {"x.npy": X, "y.npy": Y},
    "a pair in a folder named for a split": {"test_run/jets.npy": X, "test_run/truth.npy": Y},
    "shards": split_as("x_0.npy", "y_0.npy", "x_1.npy", "y_1.npy"),
    "other files beside": {"jets.npz": {"X": X, "y": Y}, "jets.h5": {"X": X, "y": Y}, "mean.npy": X[0, 0]},
}
SPLIT = {
    "groups": {"jets.h5": split_as("train/X", "train/y", "test/X", "test/y")},
    "groups by role": {"jets.h5": split_as("X/train", "y/train", "X/holdout", "y/holdout")},
    "other names": {"jets.npz": split_as("train_data", "train_truth", "eval_data", "eval_truth")},
    "names in one word": {"jets.npz": split_as("Xtrain", "ytrain", "testX", "testY")},
    ".npy files": split_as("X_train.npy", "y_train.npy", "X_test.npy", "y_test.npy"),
    ".npy files named for a split": split_as("train.npy", "train_labels.npy", "dev.npy", "dev_labels.npy"),
    "folders": split_as("train/x.npy", "train/y.npy", "test/x.npy", "test/y.npy"),
    "files of two formats": {
        "train.npz": {"X_train": X[TRAIN], "y_train": Y[TRAIN]},
        "test.h5": {"X_train": X[TEST], "y_train": Y[TEST]},
    },
    "an array of splits": {"jets.h5": {"X": X, "y": Y, "split": ["train"] * 90 + ["test"] * 30}},
    "a mask": {"x.npy": X, "pid.npy": Y, "is_test.npy": np.arange(120) >= 90},
    "indices": {"jets.npz": {"X": X, "y": Y, "train_idx": np.arange(90)}},
}


@pytest.mark.parametrize("layout", POOLED)
def test_the_same_jets_in_another_format_are_the_same_data(read, layout):
    assert read(POOLED[layout]).digest == read({"jets.npz": {"X": X, "y": Y}}).digest


@pytest.mark.parametrize("layout", SPLIT)
def test_what_is_held_out_stays_held_out(read, layout):
    plain = read({"jets.npz": split_as("X_train", "y_train", "X_test", "y_test")})
    assert (read(SPLIT[layout]).digest, plain.sizes["test"]) == (plain.digest, 30)


def test_a_test_split_with_none_of_the_training_classes_is_refused_for_that(read):
    arrays = split_as("X_train", "y_train", "X_test", "y_test") | {"y_test": np.full(30, -1)}
    with pytest.raises(InputError, match="No class of the test split is a training class"):
        read({"jets.h5": arrays})


def test_a_split_with_no_labels_is_left_out(read, heard):
    found = read({"jets.npz": split_as("X_train", "y_train", "X_test", "ids_test")})
    assert sum(found.sizes.values()) == 90
    assert "The jets of X_test in jets.npz have no labels, and are left out." in warnings(heard)


def test_a_setting_chooses_where_several_arrays_fit(read, tmp_path):
    files = {"jets.h5": {"jetConstituentList": X, "jetImage": X[..., :2], "pid": Y, "mass": X[:, 0, 0]}}
    with pytest.raises(InputError, match=r"jetImage \(120, 9, 2\).*data\.columns\.particles=NAME"):
        read(files)
    columns = {"particles": "jetConstituentList"}
    with pytest.raises(InputError, match=r"could be the label.*data\.columns\.label="):
        read(files, columns=columns)
    with pytest.raises(
        InputError, match=r"data\.columns\.label=top is not in jets\.h5\. The arrays are: jet"
    ):
        read(files, columns=columns | {"label": "top"})
    assert read(files, columns=columns | {"label": "pid"}).digest == read(POOLED["HDF5"]).digest
    assert np.array_equal([row["particles"] for row in predicted(save(tmp_path, files) / "jets.h5")], X)


@pytest.mark.parametrize("layout", ["HDF5 under another ending", "one array of each shape", "shards"])
def test_predict_finds_the_jets_and_passes_over_their_labels(tmp_path, layout):
    rows = predicted(save(tmp_path / "data", POOLED[layout]))
    assert np.array_equal([row["particles"] for row in rows], X)


def test_predict_does_not_choose_between_arrays_that_fit(tmp_path):
    [row] = predicted(save(tmp_path, {"jets.h5": {"reco": X, "truth": X}}) / "jets.h5")
    assert "reco (120, 9, 4), truth (120, 9, 4)" in row["error"]


@pytest.mark.parametrize("chunks", [None, (7, 9, 4), (5000, 1, 1), (300, 2, 3)])
def test_an_hdf5_array_is_copied_in_pieces_and_within_the_limit(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(named_arrays, "SLAB_BYTES", 50_000)
    jets = np.random.default_rng(0).random((5000, 9, 4)).astype(">f8")
    with h5py.File(tmp_path / "jets.h5", "w") as file:
        file.create_dataset("X", data=jets, chunks=chunks, compression=chunks and "lzf")
    [array] = named_arrays.list_arrays(tmp_path / "jets.h5", "jets.h5")
    tracemalloc.start()
    copy = array.read(tmp_path, Limits())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(copy, jets) and peak < jets.nbytes / 4
    with pytest.raises(InputError, match=r"X in jets\.h5 declares .* data\.max_array_gb"):
        array.read(tmp_path, Limits(max_array_gb=0.001))


def as_virtual(file, other):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(other, "X", X.shape)
    file.create_virtual_dataset("X", layout)


def as_hdf_store(file, _):
    file["table/block0_values"] = X.reshape(120, -1)
    file["table"].attrs["pandas_type"] = "frame"


NOT_READ = {
    "is an external link": lambda file, other: file.update(X=h5py.ExternalLink(other, "X")),
    "is an external link to": lambda file, other: file.update(
        out=h5py.ExternalLink(other, "/"), X=h5py.SoftLink("/out/X")
    ),
    "has external storage": lambda file, other: file.create_dataset("X", X.shape, "f8", external=other),
    "is a virtual dataset": as_virtual,
    "pandas HDFStore": as_hdf_store,
    "compound table, with the fields pt, eta": lambda file, _: file.update(
        tracks=np.zeros((120, 9), [("pt", "f4"), ("eta", "f4")])
    ),
    "rows of different lengths": lambda file, _: file.create_dataset("X", (120,), h5py.vlen_dtype("f4")),
    "HDF5 filter number 32001": lambda file, _: file.create_dataset(
        "X", X.shape, compression=32001, allow_unknown_filter=True
    ),
}


@pytest.mark.parametrize("cause", NOT_READ)
def test_hdf5_that_is_not_read_is_refused_with_its_cause(tmp_path, cause):
    save(tmp_path, {"other.h5": {"X": X}, "jets.h5": {"y": Y}})
    with h5py.File(tmp_path / "jets.h5", "a") as file:
        NOT_READ[cause](file, str(tmp_path / "other.h5"))
    with pytest.raises(InputError, match=cause):
        prepared_jets(tmp_path / "jets.h5", tmp_path)
    [row] = predicted(tmp_path / "jets.h5")
    assert cause in row["error"]


OTHER_FORMATS = {
    "a ROOT file": b"root\0\0\xf4\x10" + bytes(99),
    "a Parquet file": pd.DataFrame({"y": Y}).to_parquet(),
    "text, such as CSV": b"pt,eta,phi,y\n1,2,3,0\n",
    "a pickle": pickle.dumps(X),
    "a gzip file": gzip.compress(X.tobytes()),
}


@pytest.mark.parametrize("cause", OTHER_FORMATS)
@pytest.mark.parametrize("beside", [{}, {"README.md": b"Our jets, as made in May."}])
def test_another_format_is_named_and_not_called_damaged(read, cause, beside):
    with pytest.raises(InputError, match=rf"jets\.bin is {cause}"):
        read({"jets.bin": OTHER_FORMATS[cause], **beside})


def test_an_hdf5_file_that_is_cut_short_is_called_so(read, tmp_path):
    whole = (save(tmp_path, POOLED["HDF5"]) / "jets.h5").read_bytes()
    with pytest.raises(InputError, match=r"jets\.h5 is cut short"):
        read({"jets.h5": whole[:-999]})


@pytest.mark.parametrize("shift", [0, -np.pi])
def test_an_azimuth_in_degrees_is_refused(read, tmp_path, shift):
    jets = (X + np.array([0, 0, shift, 0])) * [1, 1, 180 / np.pi, 1] * REAL
    with pytest.raises(InputError, match=r"Row 0 of x\.npy has an azimuth of .* looks like degrees"):
        read({"x.npy": jets, "y.npy": Y})
    [row] = predicted(save(tmp_path, {"x.npy": jets}) / "x.npy")
    assert "looks like degrees" in row["error"]
    with pytest.raises(ValueError, match=r"Jet 1 has an azimuth of .* looks like degrees"):
        READER.preprocess([X[1], jets[0]])
    assert read({"x.npy": jets, "y.npy": Y}, features="generic").example_shape == [4]


@pytest.mark.parametrize("shift", [-2 * np.pi, -np.pi, 1])
def test_radians_need_not_be_wrapped(read, shift):
    jets = (X + np.array([0, 0, shift, 0])) * REAL
    assert sum(read({"x.npy": jets, "y.npy": Y}).sizes.values()) == 120


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (POOLED["HDF5"], "120 jets from X and y in jets.h5, with no splits of its own"),
        (POOLED["a pair"], "120 jets from x.npy and y.npy, with no splits of its own"),
        (SPLIT["indices"], "120 jets from X and y in jets.npz, with the splits in train_idx"),
        (
            SPLIT["groups"],
            "jets from train/X and train/y (train: 90) and test/X and test/y (test: 30) in jets.h5",
        ),
    ],
)
def test_a_source_is_described_without_reading_an_array(tmp_path, monkeypatch, files, said):
    monkeypatch.delattr(named_arrays.Array, "read")
    found = Files(tmp_path, dict.fromkeys(list_files(save(tmp_path, files)), ""), "data.source")
    assert describe_layout(found, Data(source=str(tmp_path))) == said


@pytest.mark.parametrize(
    "files",
    [
        {"j.npz": {"X": X, "y": Y, "split": np.arange(len(Y)) % 3}},
        {"j.h5": {"X": X, "y": Y, "splits/test": np.arange(9)}},
        {"j.npz": {"X": X, "y": Y}, "test_idx.txt": b"1\n2\n"},
    ],
)
def test_splits_in_a_form_that_is_not_read_are_not_passed_over(read, files):
    with pytest.raises(InputError, match="which seems to hold examples out"):
        read(files)
    assert sum(read(files, columns={"split": ""}).sizes.values()) == len(Y)


def test_a_count_of_particles_is_not_taken_for_the_label(read):
    with pytest.raises(InputError, match="has a label for each jet"):
        read({"g.h5": {"particle_features": X, "num_particles": REAL.sum(axis=(1, 2))}})
