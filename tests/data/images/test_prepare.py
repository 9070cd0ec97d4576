import gzip
import os
import shutil
import sys

import numpy as np
import pytest

from support import COLOURS, prepared, warnings, write_classes, write_files, write_image
from trainshed import InputError
from trainshed.data.formats.idx import write_idx
from trainshed.data.prepared import open_split
from trainshed.records import SPLITS


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def prepare(photos, tmp_path):
    return lambda **settings: prepared(photos, tmp_path, **settings)


def places(dataset):
    return {name: split for split in SPLITS for name in open_split(dataset, split).names}


def test_pixels_stay_with_their_labels(photos, prepare):
    write_classes(photos, 100)
    dataset = prepare()
    assert dataset.classes == ["blue", "green", "red"]
    assert sum(dataset.sizes.values()) == 300
    assert (dataset.sizes["val"], dataset.sizes["test"]) == (
        pytest.approx(30, abs=15),
        pytest.approx(60, abs=20),
    )
    for split in SPLITS:
        rows = open_split(dataset, split)
        assert (
            np.abs(
                rows.pixels[:].mean(axis=(1, 2)) - [COLOURS[dataset.classes[n]] for n in rows.labels]
            ).max()
            < 15
        )


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["train", "val"], {"train": {"train", "val"}, "val": {"test"}}),
        (["train", "test"], {"train": {"train", "val"}, "test": {"test"}}),
        (["Train", "valid", "TEST"], {"Train": {"train"}, "valid": {"val"}, "TEST": {"test"}}),
        (["seg_train", "TestSet"], {"seg_train": {"train", "val"}, "TestSet": {"test"}}),
        (["train"], {"train": {"train", "val", "test"}}),
    ],
)
@pytest.mark.parametrize("wrapping", ["", "export/v2/"])
def test_a_split_that_the_source_gives_is_kept(photos, prepare, folders, expected, wrapping):
    for index, folder in enumerate(folders):
        write_classes(photos / wrapping / folder, 15, first_seed=100 * index)
    found = places(prepare())
    assert {
        folder: {split for name, split in found.items() if name.startswith(f"{wrapping}{folder}/")}
        for folder in folders
    } == expected


def test_a_separate_test_source_frees_val_for_choosing(photos, prepare, tmp_path):
    write_classes(photos / "train", 5)
    write_classes(photos / "val", 2, first_seed=100)
    dataset = prepare(test_source=str(write_classes(tmp_path / "held", 3, first_seed=200)))
    assert dataset.sizes == {"train": 15, "val": 6, "test": 9}


def test_a_class_of_trains_is_not_a_split(photos, prepare):
    write_classes(photos)
    (photos / "red").rename(photos / "train")
    write_image(photos / "train" / "steam" / "old.png", seed=99)
    assert prepare().classes == ["blue", "green", "train"]


def test_classes_with_folders_inside_stay_classes(photos, prepare):
    for name in ("car", "freight_train"):
        write_classes(photos / name, first_seed=100 * len(name))
    assert prepare(columns={"label": ""}).classes == ["car", "freight_train"]
    (photos / "car/red").rename(photos / "car/old")
    assert prepare().classes == ["car", "freight_train"]


def test_adding_files_moves_no_example_and_a_copy_follows_its_original(photos, prepare):
    write_classes(photos, 20)
    before = places(prepare())
    write_classes(photos, 20, first_seed=500)
    shutil.copytree(photos / "red", tmp := photos.parent / "copies")
    tmp.rename(photos / "red" / "copies")
    after = places(prepare())
    assert before.items() <= after.items()
    assert all(after[f"red/copies/{seed}.png"] == after[f"red/{seed}.png"] for seed in range(20))


def test_renaming_files_leaves_the_training_data_the_same(photos, prepare):
    write_classes(photos)
    before = prepare()
    for file in list(photos.glob("*/*")):
        file.rename(file.with_name(f"IMG {9 - int(file.stem)}.dat"))
    assert prepare().fit_digest == before.fit_digest


def test_a_group_stays_together(photos, prepare):
    write_classes(photos, 30)
    found = places(prepare(group_by=r"/(\d+)\.png"))
    assert all(len({found[f"{colour}/{seed}.png"] for colour in COLOURS}) == 1 for seed in range(30))
    with pytest.raises(InputError, match="matches no part of"):
        prepare(group_by="patient")


def test_a_limit_takes_a_fixed_sample_across_classes(photos, prepare):
    write_classes(photos, 40)
    small, larger = prepare(train_limit=15, test_limit=7), prepare(train_limit=30, test_limit=9)
    assert (small.sizes["train"], small.sizes["test"]) == (15, 7)
    assert set(open_split(small, "train").labels) == {0, 1, 2}
    assert places(small).items() <= places(larger).items()


def test_a_few_unreadable_files_are_skipped_and_listed_but_many_are_refused(photos, prepare, heard):
    write_classes(photos, 20)
    write_files(
        photos,
        {
            "red/empty.jpg": b"",
            "red/cut.png": (photos / "red/0.png").read_bytes()[:99],
            "red/notes.txt": "hi",
        },
    )
    assert sum(prepare().sizes.values()) == 60
    assert "2 of 62 images cannot be read and are skipped: red/cut.png (" in warnings(heard)
    with pytest.raises(InputError, match=r"red/empty\.jpg \(empty\).*data\.max_unreadable_share"):
        prepare(max_unreadable_share=0.01)


def test_suspect_labels_and_leaks_are_reported(photos, prepare, heard):
    write_classes(photos / "train")
    write_classes(photos / "test", 2, first_seed=9)
    write_image(photos / "test/pink/1.png", seed=77)
    write_image(photos / "train/blue/twin.png", "red", seed=1)
    write_image(photos / "train/loose.png", seed=78)
    write_image(photos / "train/Pink /1.png", seed=79)
    write_files(photos, {"train/violet/1.RAF": "raw"})
    prepare()
    assert "differ only in case or spaces: 'Pink ', 'pink'" in warnings(heard)
    assert " image: train/violet/" in warnings(heard)
    assert "validation example(s), so early stopping is close to chance" in warnings(heard)
    assert "3 test example(s) have a copy in the training data" in warnings(heard)
    assert "no train example, which cannot be learnt: pink" in warnings(heard)
    assert "train/blue/twin.png = train/red/1.png" in warnings(heard)
    assert "left out: train/loose.png" in warnings(heard)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "b.png"], "has no labelled images. It holds a.png, b.png"),
        (["cats/a.png", "cats/b.png"], "needs two classes or more, but data.source has only cats"),
        (["test/cats/a.png", "test/dogs/b.png"], "there is no train/"),
        (["cats/a.png", "dogs/b.png"], "None of the 2 examples fell into the test split"),
    ],
)
def test_a_source_that_cannot_be_trained_on_is_explained(photos, prepare, names, message):
    for seed, name in enumerate(names):
        write_image(photos / name, seed=seed)
    with pytest.raises(InputError, match=message):
        prepare(test_share=0.001)


@pytest.fixture
def idx(photos):
    photos.mkdir()
    generator, written = np.random.default_rng(0), {}
    for split, count in (("train", 60), ("t10k", 24)):
        written[split] = (
            generator.integers(0, 256, (count, 8, 8), np.uint8),
            np.arange(count, dtype=np.uint8) % 12,
        )
        write_idx(photos / f"{split}-images-idx3-ubyte", written[split][0])
        write_idx(photos / f"{split}-labels-idx1-ubyte", written[split][1])
    return written


def test_idx_files_give_their_pixels_labels_and_test_split(idx, prepare):
    dataset = prepare(channels=1)
    assert dataset.classes == [str(number) for number in range(12)]
    test = open_split(dataset, "test")
    rows = [int(name.partition("#")[2]) for name in test.names]
    assert sorted(rows) == list(range(24))
    assert np.array_equal(test.pixels[:][..., 0], idx["t10k"][0][rows])
    assert np.array_equal(test.labels, idx["t10k"][1][rows])


@pytest.mark.parametrize(
    "resave",
    [
        lambda file: file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes())),
        lambda file: file.rename(file.with_name(f"{file.name}.gz")),
        lambda file: file.rename(file.with_name(file.name.replace("-idx", ".idx"))),
        lambda file: write_files(file.parent / "raw", {file.name: file.read_bytes()}),
    ],
    ids=["zipped beside unzipped", "unzipped by a browser", "dotted names", "a copy in a subfolder"],
)
def test_idx_files_read_alike_however_they_were_saved(idx, photos, prepare, resave):
    clean = prepare()
    for file in list(photos.iterdir()):
        resave(file)
    assert prepare().fit_digest == clean.fit_digest


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "but not its labels, train-labels-idx1-ubyte"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "declares 60 values but holds 59"),
        (lambda file: file.write_bytes(gzip.compress(file.read_bytes())[:-9]), "cut short"),
        (lambda file: file.write_text("<html>Forbidden</html>"), "is not an IDX file"),
        (lambda file: write_idx(file, np.zeros(3, np.uint8)), "has 60 images but .* has 3 labels"),
    ],
)
def test_a_faulty_idx_file_is_named(idx, photos, prepare, spoil, message):
    spoil(photos / "train-labels-idx1-ubyte")
    with pytest.raises(InputError, match=message):
        prepare()


@pytest.mark.parametrize("packing", [None, "zip", "tar"])
def test_a_class_with_nothing_to_read_is_reported(photos, tmp_path, heard, packing):
    write_classes(photos / "export/Train", 20)
    (photos / "export/Train/pink").mkdir()
    (photos / "export/Train/red/later").mkdir()
    heic = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
    write_files(photos / "export/Train", {"tan/.DS_Store": "-", "grey/IMG_1": heic, "grey/2.JFIF": ""})
    source = shutil.make_archive(tmp_path / "packed", packing, photos) if packing else photos
    assert prepared(source, tmp_path).classes == ["blue", "green", "red"]
    assert "class folders are empty: export/Train/pink/, export/Train/tan/." in warnings(heard)
    assert "no readable image, which are left out: grey." in warnings(heard)
    assert "2.JFIF (empty), export/Train/grey/IMG_1 (a HEIC file that is damaged" in warnings(heard)


def test_a_class_is_one_whether_its_accents_are_composed_or_not(photos, prepare):
    for first_seed, (split, name) in enumerate([("train", "caf\u00e9"), ("validation", "cafe\u0301")]):
        (write_classes(photos / split, 3, 10 * first_seed) / "red").rename(photos / split / name)
    assert prepare().classes == ["blue", "caf\u00e9", "green"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems take no such name.")
@pytest.mark.parametrize("packing", [None, "tar"])
def test_a_files_name_need_not_be_utf_8_but_a_classs_must(photos, tmp_path, heard, packing):
    def prepare():
        return prepared(
            shutil.make_archive(tmp_path / "old", packing, photos) if packing else photos, tmp_path
        )

    latin = os.fsdecode(b"caf\xe9")
    write_classes(photos)
    clean = prepare()
    (photos / "red/0.png").rename(photos / f"red/{latin}.png")
    write_files(photos, {f"red/{latin}.jpg": "", f"{latin}.png": ""})
    dataset = prepare()
    assert dataset.fit_digest == clean.fit_digest
    assert "red/caf\\xe9.png" in places(dataset)
    assert warnings(heard).encode().count(b"caf\\xe9") == 2
    (photos / "red").rename(photos / latin)
    with pytest.raises(InputError, match=r"class folder caf\\xe9, whose name is not UTF-8"):
        prepare()
