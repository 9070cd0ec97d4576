import functools
import importlib.metadata
import shutil

import numpy as np
import pytest

from support import prepared, prepared_by, write_classes, write_files, write_image
from trainshed.cache.entries import Entry
from trainshed.data import reuse
from trainshed.data.images.prepare import prepare
from trainshed.data.prepared import open_split
from trainshed.data.sources.fetch import open_in_place
from trainshed.events import Metrics
from trainshed.problems.images.settings import Data
from trainshed.records import REPORT, SPLITS


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path / "photos")


@pytest.fixture
def again(photos, home, heard):
    """Prepares beside all that it has prepared before. Returns the data set, and how many were decoded."""

    def run(**settings):
        folder = home / "cache" / "prepare"
        reusing = functools.partial(prepare, earlier=list(folder.glob("*")))
        dataset = prepared_by(reusing, Data(**{"source": str(photos), "image_size": 8, **settings}), folder)
        counts = [event.values.get("decoded_pictures") for event in heard if isinstance(event, Metrics)]
        return dataset, [count for count in counts if count is not None][-1]

    return run


def test_only_added_and_edited_photos_are_decoded_and_the_result_is_the_same(photos, again, home):
    assert again()[1] == 30
    write_classes(photos, 2, first_seed=50)
    write_image(photos / "red/0.png", seed=99)
    (photos / "red/1.png").rename(photos / "blue/moved.png")
    (photos / "green/1.png").unlink()
    write_files(photos, {"red/empty.png": b""})
    grown, decoded = again(val_share=0.3)
    assert decoded == 7
    shutil.rmtree(home / "cache")
    fresh, decoded = again(val_share=0.3)
    assert (fresh.digest, decoded) == (grown.digest, 35)


def test_rows_come_from_several_results_and_only_those_count_as_used(photos, again):
    unused, _ = again(train_limit=3, test_limit=1)
    used, _ = again()
    (photos / "red").rename(photos.parent / "red")
    assert again()[1] == 0
    (photos.parent / "red").rename(photos / "red")
    before = [dataset.folder.stat().st_mtime_ns for dataset in (unused, used)]
    assert again()[1] == 0
    assert unused.folder.stat().st_mtime_ns == before[0]
    assert used.folder.stat().st_mtime_ns > before[1]


@pytest.mark.parametrize("settings", [{"image_size": 9}, {"resize": "stretch"}, {"channels": 1}])
def test_another_reader_decodes_all_again(again, settings):
    again()
    assert again(**settings)[1] == 30


def test_another_pillow_decodes_all_again(again, tmp_path, monkeypatch):
    again()
    write_files(tmp_path, {"site/pillow-99.dist-info/METADATA": "Name: pillow\nVersion: 99\n"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert importlib.metadata.version("pillow") == "99"
    assert again()[1] == 30


@pytest.mark.parametrize(
    ("name", "spoil", "lost"),
    [
        ("train.pixels", lambda content: bytes([content[0] ^ 1]) + content[1:], 1),
        ("train.pixels", lambda content: content[:-1], 1),
        ("train.pixels", None, None),
        ("train.pixels.rows", lambda content: content[:-9], 1),
        ("train.pixels.rows", lambda content: content.replace(b"\n", b"\n\xff\n", 1), None),
        ("train.pixels.rows", None, None),
    ],
)
def test_damaged_rows_are_decoded_again(again, name, spoil, lost):
    first, _ = again()
    file = first.folder / name
    file.write_bytes(spoil(file.read_bytes())) if spoil else file.unlink()
    second, decoded = again()
    assert (second.digest, decoded) == (first.digest, lost or first.sizes["train"])


def test_a_run_decodes_only_what_has_arrived_and_refresh_decodes_all(project):
    def decoded(summary):
        return project.mlflow.get_run(summary["mlflow_run_id"]).data.metrics["decoded_pictures"]

    write_image(project.photos / "val/red/new.png", seed=500)
    assert decoded(project.first) == 57
    assert decoded(project.run()) == 1
    assert decoded(project.run("train.epochs=0", refresh=True)) == 58


def test_large_files_are_linked_and_not_copied_unless_damaged_or_mostly_unused(photos, monkeypatch):
    def prepare_entry(number):
        entry, data = Entry("prepare", {"night": str(number)}), Data(source=str(photos), image_size=8)
        with entry.staging() as out:
            earlier = [folder for folder in out.parent.iterdir() if folder != out]
            (out / REPORT).mkdir()
            dataset = prepare(open_in_place(data), data, out, earlier)
            entry.commit(out, {})
        assert entry.read() == {}
        dataset = dataset.model_copy(update={"entry": entry.name})
        fresh = prepared(photos, photos.parent)
        assert dataset.digest == fresh.digest
        assert all(
            np.array_equal(*(open_split(each, split).pixels[:] for each in (dataset, fresh)))
            for split in SPLITS
        )
        return entry.folder, sum((entry.folder / f"{split}.pixels").stat().st_size for split in SPLITS) // 192

    monkeypatch.setattr(reuse, "MIN_LINKED_BYTES", 192)
    first, _ = prepare_entry(1)
    write_classes(photos, 1, first_seed=50)
    second, written = prepare_entry(2)
    assert written == 3
    shutil.rmtree(first)
    third, written = prepare_entry(3)
    assert written == 0
    largest = max(third.glob("*.pixels"), key=lambda file: file.stat().st_size)
    content = largest.read_bytes()
    largest.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    assert prepare_entry(4)[1] == len(content) // 192
    for colour in ("red", "green"):
        for file in sorted((photos / colour).iterdir())[2:]:
            file.unlink()
    assert prepare_entry(5)[1] > 0 and second.exists()
