import functools
import io
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from support import prepared, prepared_by, warnings
from trainshed.data.images import duplicates
from trainshed.data.images.prepare import prepare
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.events import Metrics
from trainshed.problems.images.settings import Data
from trainshed.records import REPORT
from trainshed.serving.image_reader import Reader


@pytest.fixture(scope="module")
def photos():
    china, flower = load_sample_images().images
    tiles = [(china, x, y) for x in (0, 140, 280, 420) for y in (110, 260)]
    tiles += [(flower, x, y) for x in (140, 280) for y in (60, 220)]
    return [Image.fromarray(photo[y : y + 160, x : x + 213]) for photo, x, y in tiles]


def saved(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def found(train, test, val=()):
    pixels = {"train": train, "test": test, "val": val}
    pixels = {split: np.array(rows, np.uint8).reshape(-1, *test[0].shape) for split, rows in pixels.items()}
    return duplicates.find_near_copies(
        pixels,
        {split: duplicates.make_thumbnails(rows) for split, rows in pixels.items()},
        {split: [f"{split}{row}" for row in range(len(rows))] for split, rows in pixels.items()},
    )


EDITS = {
    "jpeg 95": lambda image: saved(image, quality=95),
    "jpeg 50": lambda image: saved(image, quality=50),
    "twice": lambda image: saved(Image.open(io.BytesIO(saved(image, quality=85))), quality=60),
    "webp": lambda image: saved(image, "WEBP", method=0),
    "half": lambda image: saved(image.resize((106, 80)), quality=85),
    "double": lambda image: saved(image.resize((426, 320)), quality=85),
}


@pytest.mark.parametrize(("size", "channels"), [(224, 3), (128, 3), (64, 1), (32, 3)])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_photos_are_found(photos, edit, size, channels):
    read = Reader(size, channels, "crop").read
    pairs = found([read(saved(each, "BMP")) for each in photos], [read(EDITS[edit](each)) for each in photos])
    assert pairs == {f"test{row}": f"train{row}" for row in range(len(photos))}


def test_the_earliest_copy_is_the_original_however_many_later_ones_are_nearer(photos):
    def export(photo, quality):
        return Reader(32, 3, "crop").read(saved(photos[photo], quality=quality))

    test = [export(1, 90), export(1, 80), *(export(0, quality) for quality in range(90, 96))]
    pairs = found([export(0, 50)], test, [export(0, 85), export(1, 70), export(2, 70)])
    of_training = dict.fromkeys([*(f"test{row}" for row in range(2, 8)), "val0"], "train0")
    assert pairs == {"test1": "test0", "val1": "test0", **of_training}


def test_no_digit_is_a_copy_of_another():
    assert found([], load_digits().images[..., None] * 255 / 16) == {}


@pytest.mark.parametrize("size", [2, 8, 32, 64])
def test_flat_colours_with_noise_and_blank_images_are_distinct(size):
    noise = np.random.default_rng(0).integers(-40, 40, (60, size, size, 3))
    assert found([], noise + np.array([200, 40, 40])) == {}
    assert found([], [np.full((size, size, 3), grey) for grey in (0, 0, 1, 128, 129, 255)]) == {}


@pytest.mark.parametrize("size", [16, 64, 224])
def test_shapes_that_differ_by_a_pixel_in_colour_or_in_noise_are_distinct(size):
    y, x = np.mgrid[:size, :size, :1][:2] - size // 2
    discs = [np.hypot(x - shift, y) < size / 4 for shift in range(3)]
    assert found([], [40 + 160 * disc for disc in discs]) == {}
    assert found([], [discs[0] * np.array(colour) for colour in [(255, 0, 0), (0, 130, 0)]]) == {}
    assert found([], 160 * discs[0] + np.random.default_rng(0).integers(0, 60, (5, size, size, 1))) == {}


def test_frames_of_a_fixed_camera_are_distinct_and_cost_a_few_checks_each(photos, monkeypatch):
    frames = np.stack(100 * [Reader(64, 3, "crop").fit(photos[0])])
    for frame, (y, x) in zip(frames, np.ndindex(10, 10), strict=True):
        frame[6 * y : 6 * y + 3, 6 * x : 6 * x + 3] ^= 128
    checks, check = [], duplicates.are_copies
    monkeypatch.setattr(duplicates, "are_copies", lambda *pair: checks.append(1) or check(*pair))
    assert found(frames[:50], frames[50:]) == {}
    assert 0 < len(checks) <= 50 * 2 * duplicates.MAX_CANDIDATES


def test_prepare_leaves_copies_out_moves_nothing_and_reuses_every_row(photos, tmp_path, home, heard):
    source, cache = tmp_path / "photos", home / "cache" / "prepare"

    def write(split, numbers, **options):
        for number in numbers:
            (folder := source / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.jpg").write_bytes(saved(photos[number], **options))

    def metrics():
        return {
            key: value for each in heard if isinstance(each, Metrics) for key, value in each.values.items()
        }

    write("train", range(6), quality=95)
    write("test", range(6, 10), quality=95)
    write("val", range(10, 12), quality=95)
    write("test", range(3), quality=60)
    write("val", [3, 6], quality=70)
    first = prepared(source, cache, image_size=32)
    assert first.sizes == {"train": 6, "val": 2, "test": 4}
    assert "3 test example(s) have a copy in the training data" in warnings(heard)
    assert (metrics()["test_copies"], metrics()["val_copies"]) == (3, 2)
    rows = Manifest.read(first.folder / MANIFEST).rows
    assert [row.split for row in rows] == [row.name.split("/")[0] for row in rows]
    table = json.loads((first.folder / REPORT / "copies.table.json").read_text())
    assert ["val/a/6.jpg", "val", "test/a/6.jpg"] in table["data"]

    assert metrics()["decoded_pictures"] == len(rows) == 17
    reusing = functools.partial(prepare, earlier=[first.folder])
    second = prepared_by(reusing, Data(source=str(source), image_size=32), cache)
    assert (second.digest, metrics()["decoded_pictures"]) == (first.digest, 0)
