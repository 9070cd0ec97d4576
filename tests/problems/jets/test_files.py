"""Arrays as people save them, which training, `predict` and a registered model must read alike."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from made_jets import make_jets, prepared_jets, write_jets
from support import warnings
from trainshed import InputError
from trainshed.cli.predict import predict_in_batches
from trainshed.data.formats.arrays import list_arrays
from trainshed.data.formats.limits import Limits
from trainshed.problems.interface import Request
from trainshed.problems.jets.predictor import read_inputs
from trainshed.serving.particles import Reader

X, Y = make_jets()
REAL = X.any(axis=2, keepdims=True)
READER = Reader("jet", 0, 4)


def predicted(path, reader=READER):
    """What `predict` gives the model, or its error, by row."""
    inputs = read_inputs(Request(path, {}, vars(reader), path.parent))
    return [row for batch in predict_in_batches(inputs, lambda given: given) for row in batch]


def trained(tmp_path, jets=X, labels=Y, **settings):
    return prepared_jets(write_jets(tmp_path / "jets.npz", X=jets, y=labels), tmp_path, **settings)


def with_header(path, shape, content=b""):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("X.npy", header.getvalue() + content)
    path.with_suffix(".npy").write_bytes(header.getvalue() + content)
    return path


@pytest.mark.parametrize("seed", range(8))
def test_how_jets_are_saved_changes_nothing_in_training_or_in_answering(tmp_path, seed):
    random = np.random.default_rng(seed)
    clean, labels = make_jets(60, seed, longest=random.integers(2, 12))
    pad_value = random.choice([0, -1, -99, 777])
    wider = np.pad(clean, [(0, 0), random.integers(0, 4, 2), (0, 0)])
    shuffled = np.array([random.permutation(jet) for jet in wider])
    saved = np.where(shuffled.any(axis=2, keepdims=True), shuffled, [pad_value, np.nan][seed % 2])
    saved = np.array(saved, random.choice(["<f4", ">f4", "<f8", ">f8"]), order=random.choice(["C", "F"]))
    forms = [labels.astype(">i2"), labels == 1, np.eye(2, dtype=bool)[labels], labels[:, None] * 1.0]

    shares = {"val_share": 0, "test_share": 0.4}
    ours, theirs = (
        trained(tmp_path, clean, labels, **shares),
        trained(tmp_path, saved, forms[seed // 2], pad_value=pad_value, **shares),
    )
    for name in ("train.features", "train.json", "test.particles", "test.json"):
        assert (theirs.folder / name).read_bytes() == (ours.folder / name).read_bytes()

    reader = Reader("jet", pad_value, 4)
    given = [row["particles"] for row in predicted(tmp_path / "jets.npz", reader)]
    (found, counts), (right, right_counts) = reader.preprocess(given), READER.preprocess(list(clean))
    assert counts.tolist() == right_counts.tolist()
    for jet, right_jet in zip(
        *(np.split(each, counts.cumsum()[:-1]) for each in (found, right)), strict=True
    ):
        assert np.allclose(np.sort(jet, axis=0), np.sort(right_jet, axis=0), atol=1e-5)


@pytest.mark.parametrize("filler", [0, np.nan])
def test_a_jet_with_no_particles_is_not_trained_on_scored_or_answered(tmp_path, heard, filler):
    jets = np.insert(X, 9, filler, axis=0)
    assert trained(tmp_path).digest == trained(tmp_path, jets, np.insert(Y, 9, 1)).digest
    assert "1 jet(s) have no particles, and are left out: row 9 of X in jets.npz." in warnings(heard)
    with pytest.raises(ValueError, match=r"^Jet 9 has no particles, only padding or NaN\.$"):
        READER.preprocess([row["particles"] for row in predicted(tmp_path / "jets.npz")])
    with pytest.raises(InputError, match=r"No jet of X in jets\.npz has a particle"):
        trained(tmp_path, np.full_like(X, filler))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e60])
def test_a_number_that_is_not_finite_is_refused_with_its_row(tmp_path, value):
    jets = X.copy()
    jets[7, 1, 2] = value
    with pytest.raises(
        InputError, match=r"Row 7 of X in jets\.npz holds NaN, infinity or a number too large"
    ):
        trained(tmp_path, jets)
    with pytest.raises(ValueError, match="Jet 7 holds NaN"):
        READER.preprocess(jets.tolist())


@pytest.mark.parametrize("classes", [[-1, 1], [5, 21], [-2, -1, 9, 10]])
def test_numbers_as_labels_keep_their_order_so_the_larger_is_the_signal(tmp_path, classes):
    assert trained(tmp_path, labels=np.resize(classes[::-1], len(X))).classes == list(map(str, classes))


def test_text_labels_that_are_empty_or_not_utf8_are_named(tmp_path, heard):
    assert trained(tmp_path, labels=np.where(Y, "tôp".encode(), b"")).classes == ["", "tôp"]
    assert "60 label(s) of y in jets.npz are empty, first in row 0" in warnings(heard)
    with pytest.raises(InputError, match=r"y in jets\.npz holds b't\\xf4p', which is not UTF-8"):
        trained(tmp_path, labels=np.where(Y, "tôp".encode("latin-1"), b"qcd"))


def test_no_jet_is_read_with_a_padding_value_of_the_users_own_as_particles(tmp_path):
    jets = np.where(REAL, X, 777)
    with pytest.raises(InputError, match=r"is padded with 777, but data\.pad_value is 0"):
        trained(tmp_path, jets)
    with pytest.raises(ValueError, match="Jet 0 is padded with 777"):
        READER.preprocess([[*X[0, :2], [777] * 4]])


@pytest.mark.parametrize(
    ("jets", "said"),
    [
        (np.where(REAL, X, 777), "or train with data.pad_value=777."),
        (np.where(REAL, X, [0, 0, 0, -1]), "end in runs of the particle (0, 0, 0, -1)"),
        (X.swapaxes(1, 2), "(120, 4, 9) and seems padded along its last axis"),
    ],
)
def test_generic_features_whose_padding_never_occurs_get_a_warning(tmp_path, heard, jets, said):
    trained(tmp_path, jets, features="generic")
    predicted(tmp_path / "jets.npz", Reader("generic", 0, jets.shape[2]))
    assert warnings(heard).count(said) == 2


def test_sets_of_one_size_need_no_padding(tmp_path, heard):
    for jets in (X[:, :2], np.random.default_rng(0).integers(1, 3, (120, 9, 2))):
        assert sum(trained(tmp_path, jets, features="generic", val_share=0).sizes.values()) == 120
    assert warnings(heard) == ""
    _, counts = Reader("generic", -99, 2).preprocess([[[0, 0], [1, 2]]])
    assert counts.tolist() == [2]


@pytest.mark.parametrize(
    ("jets", "message"),
    [
        (X[..., None], "should be numbers in the shape"),
        (X[:, :0], "none of its jets"),
        (X[:0], "holds no jets"),
    ],
)
def test_a_wrong_shape_is_named_in_training_and_in_predict(tmp_path, jets, message):
    with pytest.raises(InputError, match=rf"X in jets\.npz.*{message}"):
        trained(tmp_path, jets, Y[: len(jets)])
    [row] = predicted(tmp_path / "jets.npz")
    assert message in row["error"]


@pytest.mark.parametrize("jets", [121, 60, -1])
def test_a_header_that_lies_is_refused_before_anything_is_unpacked(tmp_path, jets):
    path = with_header(tmp_path / "lie.npz", (jets, 9, 4), X.tobytes())
    for file in (path, path.with_suffix(".npy")):
        [row] = predicted(file)
        assert f"shape ({jets}, 9, 4) is {jets * 288:,} bytes, and it has 34,560" in row["error"]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["lie.npy", "lie.npz"]


def test_a_spoilt_file_gives_its_own_numbers_or_a_message(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "jets.npz"
    np.savez(path, X=X[:2])
    whole, refused = path.read_bytes(), 0
    for _ in range(300):
        spoilt = bytearray(whole)
        spoilt[random.integers(-100, 190)] = random.integers(256)  # The headers are at both ends.
        path.write_bytes(spoilt)
        try:
            arrays = list_arrays(path, "jets.npz")
            assert all(np.array_equal(array.read(tmp_path, Limits()), X[:2]) for array in arrays)
        except InputError as error:
            assert "jets.npz" in str(error)
            refused += 1
    assert 100 < refused < 300


def test_the_limit_is_a_setting_and_one_that_is_not_reached_changes_nothing(tmp_path, monkeypatch):
    assert trained(tmp_path, max_array_gb=X.nbytes / 1e9 * 1.01).digest == trained(tmp_path).digest
    with pytest.raises(InputError, match=r"X in jets\.npz declares .*34,560 bytes.*data\.max_array_gb=3e-05"):
        trained(tmp_path, max_array_gb=3e-5)
    monkeypatch.setenv("TRAINSHED_MAX_ARRAY_GB", "3e-5")
    [row] = predicted(tmp_path / "jets.npz")
    assert row["error"].endswith("For predict, set TRAINSHED_MAX_ARRAY_GB.")
    monkeypatch.setenv("TRAINSHED_MAX_ARRAY_GB", "large")
    with pytest.raises(InputError, match="TRAINSHED_MAX_ARRAY_GB=large should be a number"):
        predicted(tmp_path / "jets.npz")


CAPPED = """
import resource, sys
from pathlib import Path
import psutil
from trainshed.problems.jets.predictor import Request, read_inputs

resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 30_000_000] * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, [0, 0])
folder = Path(sys.argv[1])
for item in read_inputs(Request(folder, {}, {"features": "jet", "pad_value": 0, "columns": 4}, folder)).items:
    try:
        item.read()
    except Exception as error:
        print(repr(error))
"""


@pytest.mark.slow
def test_an_array_past_the_limit_is_refused_with_no_memory_and_no_disk(tmp_path, monkeypatch):
    with_header(tmp_path / "a.npz", (10**10, 9, 4))
    np.savez_compressed(tmp_path / "b.npz", X=np.zeros((200_000, 9, 4)))
    monkeypatch.setenv("TRAINSHED_MAX_ARRAY_GB", "0.05")
    done = subprocess.run([sys.executable, "-B", "-c", CAPPED, tmp_path], capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert len(lines) == 3, done.stderr
    for line, size in zip(lines, ["2,880.0 GB", "2,880.0 GB", "57,600,000 bytes"], strict=True):
        assert line.startswith("InputError") and size in line and "data.max_array_gb=0.05" in line
