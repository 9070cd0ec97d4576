import numpy as np
import pytest

from made_jets import make_jets, prepared_jets, write_jets
from support import warnings
from trainshed import InputError
from trainshed.events import Note
from trainshed.problems.jets.prepared import Jets
from trainshed.serving.particles import Reader

X, Y = make_jets()
REAL = X.any(axis=2, keepdims=True)


@pytest.fixture
def read(tmp_path):
    def read(settings=None, **arrays):
        return prepared_jets(write_jets(tmp_path / "jets.npz", **arrays), tmp_path, **settings or {})

    return read


def changed(array, where, value):
    copy = array.astype(float)
    copy[where] = value
    return copy


SAME_JETS = {
    "other case": {"x": X, "Y": Y},
    "one-hot": {"X": X, "y": np.eye(2)[Y]},
    "a column of floats": {"X": X, "y": Y[:, None].astype(np.float32)},
    "true and false": {"X": X, "y": Y == 1},
    "labels as text": {"X": X, "labels": Y.astype("S")},
    "float32, big-endian, by column": {"X": np.asfortranarray(X.astype(">f4")), "y": Y},
    "more padding, in front": {"X": np.pad(X, [(0, 0), (5, 0), (0, 0)]), "y": Y},
    "particles in another order": {"X": X[:, ::-1], "y": Y},
    "jets in another order": {"X": X[::-1], "y": Y[::-1]},
    "weights of 1": {"X": X, "y": Y, "w": np.ones(len(Y))},
}


@pytest.mark.parametrize("form", SAME_JETS)
def test_the_same_jets_saved_another_way_are_the_same_data(read, form):
    assert read(**SAME_JETS[form]).digest == read().digest


def test_only_real_particles_are_stored_whatever_pads_them(read):
    clean, other = read(), read({"pad_value": -99}, X=np.where(REAL, X, -99), y=Y)
    splits = [Jets(clean, split) for split in ("train", "val", "test")]
    assert sum(len(split.features) for split in splits) == REAL.sum()
    assert np.array_equal(Jets(other, "train").features, splits[0].features)
    features, counts = splits[0].take(np.array([3, 1]))
    first = splits[0].counts[0]
    assert np.array_equal(features[counts[0] :], splits[0].features[first : first + counts[1]])


def test_a_files_own_splits_are_kept(read, tmp_path):
    parts = {"train": slice(80), "val": slice(80, 90), "test": slice(90, None)}
    own = {
        f"{name}_{split}": values[rows]
        for split, rows in parts.items()
        for name, values in (("X", X), ("Y", Y))
    }
    whole = read(**own)
    assert whole.sizes == {"train": 80, "val": 10, "test": 30}
    without_val = read(**{key.lower(): values for key, values in own.items() if "val" not in key})
    assert (without_val.sizes["train"] + without_val.sizes["val"], without_val.sizes["test"]) == (80, 30)
    for split, rows in parts.items():
        write_jets(tmp_path / "folder" / f"top_{split}.npz", X=X[rows], y=Y[rows])
    assert prepared_jets(tmp_path / "folder", tmp_path).digest == whole.digest


def test_a_folders_files_are_one_data_set_and_more_jets_move_none(read, tmp_path):
    write_jets(tmp_path / "folder" / "a.npz", X=X[:60], y=Y[:60])
    half = prepared_jets(tmp_path / "folder", tmp_path)
    write_jets(tmp_path / "folder" / "b.NPZ.npz", X=np.pad(X[60:], [(0, 0), (0, 3), (0, 0)]), y=Y[60:])
    whole = prepared_jets(tmp_path / "folder", tmp_path)
    assert whole.digest == read().digest
    assert set(Jets(half, "test").digests) < set(Jets(whole, "test").digests)


def test_weights_stay_with_their_jets(read):
    jets = Jets(read(X=X, y=Y, Weights=REAL.sum(axis=(1, 2))), "train")
    assert jets.weights.tolist() == jets.counts.tolist()


@pytest.mark.parametrize(
    ("columns", "features", "width"), [(1, "generic", 1), (7, "generic", 7), (3, "jet", 3), (6, "jet", 15)]
)
def test_any_number_of_features(read, columns, features, width):
    assert read({"features": features}, X=np.tile(X, 2)[..., :columns], y=Y).example_shape == [width]


def test_jet_features_are_relative_to_an_axis_that_may_lie_across_the_seam():
    jet = np.array([[[30, 1.0, 2 * np.pi - 0.1, 22], [10, 1.4, 0.3, -211], [0, 0, 0, 0]]])
    reader = Reader("jet", 0, 4)
    features = reader.encode(*reader.strip(jet))
    assert features[:, :3] == pytest.approx(np.array([[0.75, -0.1, -0.1], [0.25, 0.3, 0.3]]), abs=1e-6)
    assert [np.flatnonzero(row).tolist() for row in features[:, 3:]] == [[0], [3, 9]]


def test_jet_features_ignore_a_turn_a_boost_and_the_scale():
    reader = Reader("jet", 0, 4)
    narrow = X[Y == 1]
    for turn in np.random.default_rng(0).uniform(0, 2 * np.pi, 5):
        moved = narrow * [3, 1, 1, 1] + [0, 0.5, turn, 0]
        moved[..., 2] = moved[..., 2] % (2 * np.pi) - np.pi
        found = reader.encode(*reader.strip(moved * REAL[Y == 1]))
        assert found == pytest.approx(reader.encode(*reader.strip(narrow)), abs=1e-5)


BAD = {
    r"is padded with -99, but data\.pad_value is 0": {"X": np.where(REAL, X, -99), "y": Y},
    r"Row 7 of X in jets\.npz holds NaN": {"X": changed(X, (7, 0, 1), np.nan), "y": Y},
    r"Row 5 .* pT is not above 0.*data\.features=generic": {"X": changed(X, (5, 1, 0), -2), "y": Y},
    r"Row 0 .* id is not a whole number": {"X": X / 7, "y": Y},
    "needs pT, rapidity and azimuth": {"X": X[..., :2], "y": Y},
    r"\(jets, particles, features\), but is float64 in the shape \(120, 4\)": {"X": X[:, 0], "y": Y},
    r"y in jets\.npz has the shape \(119,\).* 120 jets": {"X": X, "y": Y[1:]},
    r"Row 3 of y in jets\.npz is 0\.5, which is not a whole": {"X": X, "y": changed(Y, 3, 0.5)},
    r"Row 2 .* is \[1\.0, 1\.0\], which is not one-hot": {"X": X, "y": changed(np.eye(2)[Y], 2, 1)},
    r"Row 4 of w .* is -1\.0": {"X": X, "y": Y, "w": changed(Y, 4, -1)},
    r"No array of jets\.npz has a label for each jet": {"X": X, "w": Y},
    r"X_train in jets\.npz have no labels": {"X_train": X, "X_test": X, "y_test": Y},
    r"is 0\.25, .* labels are measurements": {"X": X, "y": Y + 0.25},
    r"is \[0\.5, 0\.0\], .* labels are measurements": {"X": X, "y": np.eye(2)[Y] / 2},
    "120 different values for 120 jets": {"X": X, "event": np.arange(120)},
    "That jet has several labels": {"X": X, "y": np.eye(3, dtype=bool)[Y] | [False, False, True]},
    "is nan, .* Remove the jets that have no label": {"X": X, "y": changed(Y, 3, np.nan)},
    "both X and x": {"X": X, "x": X, "y": Y},
    "both X and X_train": {"X": X, "y": Y, "X_train": X, "y_train": Y},
    "two classes or more": {"X": X, "y": Y * 0},
    "test split are all of one class": {
        "X_train": X,
        "y_train": Y,
        "X_test": X[:4] * [2, 1, 1, 1],
        "y_test": Y[:4] * 0,
    },
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_a_message_with_the_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(**BAD[message])


def test_a_wrong_pad_value_is_named_for_generic_features_too(read):
    with pytest.raises(InputError, match=r"is padded with 0, but data\.pad_value is -99"):
        read({"features": "generic", "pad_value": -99})


def test_the_signal_is_named_and_can_be_chosen(read, heard):
    named = {"X": X, "y": np.where(Y, "higgs", "qcd")}
    assert read(**named).classes == ["higgs", "qcd"]
    assert Note("2 classes: higgs, qcd; the signal is qcd") in heard
    assert read({"signal": "higgs"}, **named).classes == ["qcd", "higgs"]
    with pytest.raises(InputError, match="should be one of two classes"):
        read({"signal": "top"}, **named)


def test_columns_that_look_misplaced_get_a_warning(read, heard):
    read({"val_share": 0.2})
    assert warnings(heard) == ""
    read(X=X[..., [0, 2, 1, 3]] * [1, 1, 0.5, 0], y=Y)
    assert "second column goes all around a circle" in warnings(heard)
    assert "no common particle's PDG id" in warnings(heard)


@pytest.mark.parametrize(
    ("jets", "message"),
    [
        (X[0], "Jet 0 should have the shape"),
        ([X[0], X[1, :, :3]], "Jet 1 should have"),
        ([[[1, 2, 3, 4], [1]]], "a list of"),
    ],
)
def test_a_registered_models_reader_names_a_jet_of_the_wrong_shape(jets, message):
    with pytest.raises(ValueError, match=message):
        Reader("jet", 0, 4).pad(list(jets))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(read, tmp_path, heard):
    trap = np.array([Trap(tmp_path / "sprung")] * len(Y))
    with pytest.raises(InputError, match=r"X in jets\.npz holds Python objects"):
        read(X=trap, y=Y)
    assert read(X=X, y=Y, notes=trap).digest == read().digest
    assert "are not read: notes" in warnings(heard)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "spoil", [lambda whole: whole[:-200], lambda whole: whole[:900] + bytes(50) + whole[950:], lambda _: b""]
)
def test_a_damaged_file_is_named(tmp_path, spoil):
    path = write_jets(tmp_path / "jets.npz")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=r"jets\.npz is cut short"):
        prepared_jets(path, tmp_path)
