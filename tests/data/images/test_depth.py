"""Images of more than 8 bits, from the range that `prepare` chooses to the registered model."""

import base64
import functools
import io
import json
import shutil
import struct
import zlib
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
from mlflow.pyfunc.scoring_server import invocations
from PIL import Image

from support import command, prepared_by, warnings, write_files
from trainshed.data.images.prepare import prepare
from trainshed.data.prepared import open_split, reader_settings
from trainshed.errors import InputError
from trainshed.events import Metrics
from trainshed.problems.generation.evaluator import Evaluator
from trainshed.problems.images.settings import Data
from trainshed.problems.registered import RegisteredModel
from trainshed.records import SPLITS
from trainshed.serving.image_reader import PixelRangeMismatch, Reader, UnreadableImage
from trainshed.serving.pixels import PixelRange

TWELVE_BITS = PixelRange(0, 4096, 512, takes_8_bit=False)


def greys(label="left", seed=0):
    """Return noise that is bright on the side that `label` names."""
    values = np.random.default_rng([seed, len(label)]).integers(0, 60, (12, 12))
    values[:, slice(6) if label == "left" else slice(6, None)] += 190
    return values


def saved(values, dtype="u2", form="TIFF", **options):
    file = io.BytesIO()
    Image.fromarray(np.asarray(values).astype(dtype)).save(file, form, **options)
    return file.getvalue()


def tiff(values, dtype):
    """Return a compressed TIFF with pixels of a kind that Pillow does not write."""
    values, order = np.asarray(values).astype(dtype), dtype[0]
    bands, kind, packed = values.size // 144, "uif".index(dtype[1]) + 1, zlib.compress(values.tobytes())
    tags = {256: 12, 257: 12, 258: 8 * values.itemsize, 259: 8, 262: 1 if bands == 1 else 2, 273: 8}
    tags |= {277: bands, 279: len(packed), 339: kind}
    entries = b"".join(struct.pack(f"{order}2HI2H", tag, 3, 1, value, 0) for tag, value in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(packed))
    return head + packed + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def colour_png(values):
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in np.dstack([values] * 3).astype(">u2")))
    chunks = [b"IHDR" + struct.pack(">2I5B", 12, 12, 16, 2, 0, 0, 0), b"IDAT" + rows, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def twelve_bits(values):
    return saved(values * 16)


def eight_bits(values):
    return saved(values, "u1", "PNG")


def spotted(values, spot, count=3):
    values = values.astype(float)
    values.flat[:count] = spot
    return values


def write_set(folder, encode, seeds=range(16)):
    files = {
        f"{['train', 'train', 'val', 'test'][seed % 4]}/{label}/{seed}.tif": encode(greys(label, seed))
        for label in ("left", "right")
        for seed in seeds
    }
    write_files(folder, files)
    return folder


@pytest.fixture
def scans(tmp_path):
    return tmp_path / "scans"


@pytest.fixture
def again(scans, home, heard):
    """Prepare beside all earlier results. Return the range, the pixels by name, and how many were decoded."""

    def run():
        folder = home / "cache" / "prepare"
        reusing = functools.partial(prepare, earlier=list(folder.glob("*")))
        data = Data(source=str(scans), image_size=12, channels=1)
        dataset = prepared_by(reusing, data, folder)
        splits = [open_split(dataset, split) for split in SPLITS]
        pixels = {
            name: row[..., 0] for each in splits for name, row in zip(each.names, each.pixels, strict=True)
        }
        counts = [event.values.get("decoded_pictures") for event in heard if isinstance(event, Metrics)]
        decoded = [count for count in counts if count is not None][-1]
        return Reader.of(reader_settings(dataset)).pixel_range, pixels, decoded

    return run


@pytest.fixture
def opened(monkeypatch):
    """The files that the reader opens."""
    files, original = [], Reader.open
    monkeypatch.setattr(Reader, "open", lambda *given: files.append(given[1]) or original(*given))
    return files


KINDS = {
    "8 bits in 16": (saved, 0, 256),
    "12 bits in a PNG": (lambda values: saved(values * 16, form="PNG"), 0, 4096),
    "10 bits in a PGM": (lambda values: saved(values * 4, form="PPM"), 0, 1024),
    "all 16 bits": (lambda values: saved(values * 257), 0, 2**16),
    "16-bit colour": (lambda values: colour_png(values * 257), 0, 2**16),
    "32 bits": (lambda values: saved(values * 2**12, "i4"), 0, 2**20),
    "32 bits with no sign": (lambda values: tiff(values * 2**24, "<u4"), 0, 2**32),
    "CT": (lambda values: tiff(values * 16 - 1024, "<i2"), -1024, 3072),
    "big-endian CT": (lambda values: tiff(values * 16 - 1024, ">i2"), -1024, 3072),
    "big-endian 32 bits": (lambda values: tiff(values * 2**12, ">i4"), 0, 2**20),
    "big-endian floating point": (lambda values: tiff(values / 256, ">f4"), 0, 1),
    "thermal": (lambda values: saved(values * 4 + 29_696), 29_696, 30_720),
    "floating point": (lambda values: saved(values / 256, "f4"), 0, 1),
    "hot pixels": (lambda values: saved(spotted(values * 16, 65_535)), 0, 4096),
    "NaN": (lambda values: saved(spotted(values / 256, np.nan, 24), "f4"), 0, 1),
    "no data": (lambda values: saved(spotted(values / 256, -9999, 24), "f4"), 0, 1),
    "GDAL's no data": (lambda values: saved(spotted(values, 65_535, 24), tiffinfo={42113: "65535"}), 0, 256),
}


@pytest.mark.parametrize("kind", KINDS)
def test_deep_images_give_the_pixels_of_their_8_bit_originals(scans, again, kind):
    encode, *expected = KINDS[kind]
    write_set(scans, encode)
    chosen, pixels, _ = again()
    assert [chosen.low, chosen.high, len(pixels)] == [*expected, 32]
    assert np.array_equal(pixels["test/left/3.tif"][2:], greys("left", 3)[2:])


def test_odd_files_and_held_out_images_do_not_choose_the_range(scans, again, heard):
    write_set(scans, twelve_bits)
    odd = {"train/left/bright.tif": saved(greys() * 257), "train/right/dark.tif": saved(greys())}
    write_files(
        scans, odd | {f"test/left/b{seed}.tif": saved(greys(seed=seed) * 20) for seed in range(40, 60)}
    )
    chosen, pixels, _ = again()
    assert (chosen, odd.keys() & pixels.keys()) == (TWELVE_BITS, set())
    assert "outside the model's range, 0 to 4096" in warnings(heard)
    assert "would come out blank" in warnings(heard)


def test_a_class_that_is_dark_is_kept_with_a_warning(scans, again, heard):
    write_set(scans, twelve_bits)
    write_files(scans, {f"train/empty/{seed}.tif": saved(greys(seed=seed) // 2) for seed in range(5)})
    assert again()[1]["train/empty/0.tif"].max() == 7
    assert "5 training image(s) come out nearly black" in warnings(heard)


def test_a_new_image_is_all_that_is_read_until_the_range_changes(scans, again, opened, home):
    write_set(scans, twelve_bits)
    write_set(scans, eight_bits, range(16, 24))
    _, pixels, decoded = again()
    assert decoded == 48
    assert all(np.array_equal(pixels[f"train/left/{seed}.tif"], greys(seed=seed)) for seed in (0, 16))
    opened.clear()
    write_files(scans, {"train/left/new.tif": (new := twelve_bits(greys(seed=99)))})
    assert (again()[2], set(opened)) == (1, {new})

    write_set(scans, lambda values: saved(values * 32), range(24, 36))
    chosen, pixels, decoded = again()
    assert (chosen.high, decoded) == (8192, 33 + 24)  # The 8-bit images are not among them.
    assert np.array_equal(pixels["train/left/0.tif"], greys() // 2)
    shutil.rmtree(home / "cache")
    assert all(np.array_equal(row, pixels[name]) for name, row in again()[1].items())


def test_8_bit_images_are_read_once_and_never_stretched(scans, again, opened):
    write_set(scans, lambda values: eight_bits(values // 16))
    chosen, pixels, _ = again()
    assert (chosen, len(opened)) == (PixelRange(), 32)
    assert np.array_equal(pixels["train/left/0.tif"], greys() // 16)


def test_a_deep_image_that_moves_into_training_counts_although_it_was_decoded_before(scans, again):
    write_set(scans, eight_bits)
    write_files(scans, {"test/left/deep.tif": saved(greys(seed=99) * 64)})
    assert again()[0] == PixelRange()
    (scans / "test/left/deep.tif").rename(scans / "train/left/deep.tif")
    assert again()[0].high == 2**14


@pytest.mark.parametrize(
    "encode",
    [
        colour_png,
        lambda values: colour_png(values * 16),
        lambda values: tiff(np.dstack([values * 16] * 3), "<u2"),
        lambda values: b"P6 12 12 65535\n" + np.dstack([values * 16] * 3).astype(">u2").tobytes(),
    ],
)
def test_16_bit_colour_with_small_values_is_refused_with_the_cause(scans, again, encode):
    write_set(scans, encode)
    with pytest.raises(InputError, match="only the high 8 bits of 16-bit colour are read"):
        again()


@pytest.mark.parametrize(
    ("pixel_range", "content", "cause"),
    [
        (PixelRange(), twelve_bits(greys()), "would come out blank"),
        (PixelRange(), saved(greys() / 256, "f4"), "would come out blank"),
        (PixelRange(), saved(greys() * 2**12, "i4"), "lie outside"),
        (TWELVE_BITS, eight_bits(greys()), "it has 8 bits"),
        (TWELVE_BITS, saved(greys()), "would come out blank"),
        (TWELVE_BITS, saved(greys() * 257), "lie outside"),
        (TWELVE_BITS, tiff(greys() * 4 - 1024, "<i2"), "lie outside"),
        (TWELVE_BITS, saved(greys() * np.nan, "f4"), "none of its pixels"),
        (PixelRange(-1024, 3072, 512), saved(greys() / 256, "f4"), "would come out blank"),
    ],
    ids=range(9),
)
def test_an_input_on_another_scale_is_refused(pixel_range, content, cause):
    with pytest.raises(PixelRangeMismatch, match=cause):
        Reader(12, 1, "crop", pixel_range).read(content)


def test_a_tiff_of_doubles_is_refused_with_the_cause():
    with pytest.raises(UnreadableImage, match="64-bit pixels"):
        Reader(12, 1, "crop").read(tiff(greys(), "<f8"))


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_a_deep_image_is_turned_once(form):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(np.rot90(greys()) * 16, form=form, exif=exif)
    assert np.array_equal(Reader(12, 1, "crop", TWELVE_BITS).read(content)[..., 0], greys())


def folder_of(project, name):
    return Path(project.mlflow.get_model_version(name, "1").source.removeprefix("file://"))


def test_a_model_keeps_its_range_in_predict_as_an_evaluator_and_at_the_gate(project, scans, tmp_path, capsys):
    write_set(scans, twelve_bits, range(40))
    settings = f"data.source={scans}", "register.name=scans"
    assert project.run(*settings)["metrics"]["test_accuracy"] == 1
    inputs = [twelve_bits(greys("right")), eight_bits(greys()), saved(greys() * 257)]
    write_files(tmp_path / "new", {f"{number}.tif": content for number, content in enumerate(inputs)})
    done = command(capsys, "predict", "scans", tmp_path / "new")
    good, shallow, bright = map(json.loads, done.stdout.splitlines())
    assert good["label"] == "right"
    assert "it has 8 bits" in shallow["error"]
    assert "outside the model's range, 0 to 4096" in bright["error"]

    dataset = prepared_by(prepare, Data(source=str(scans), image_size=8), tmp_path)
    evaluator, test = (
        Evaluator(RegisteredModel(folder_of(project, "scans")), dataset, [0, 1]),
        open_split(dataset, "test"),
    )
    assert np.array_equal(evaluator.classify(test.pixels, np.arange(20)), test.labels)

    write_set(scans, eight_bits, range(40, 60))
    summary = project.run(*settings)
    assert "refuses 10 of 30 test examples" in " ".join(summary["warnings"])
    assert project.aliases("scans")["champion"] == 2


def test_a_served_model_takes_heic_and_png_in_each_of_mlflows_forms(project):
    folder = folder_of(project, "colours")
    assert "pillow_heif==" in (folder / "requirements.txt").read_text()
    model = mlflow.pyfunc.load_model(str(folder))
    files = [
        saved(np.full((16, 16, 3), colour), "u1", form)
        for colour, form in (((200, 40, 40), "HEIF"), ((40, 40, 200), "PNG"))
    ]
    texts = [base64.b64encode(files[0]).decode(), base64.encodebytes(files[1]).decode()]
    records = [{"image": text} for text in texts]
    for body in (
        *({key: value} for key in ("inputs", "instances") for value in (texts, records, {"image": texts})),
        {"dataframe_records": records},
        {"dataframe_split": {"columns": ["image"], "data": [[text] for text in texts]}},
    ):
        answer = invocations(json.dumps(body), "application/json", model, model.metadata.get_input_schema())
        assert [row["label"] for row in json.loads(answer.response)["predictions"]] == ["red", "blue"], body
    assert len(model.predict({"image": [b"P2 1 1 255 100\n"]})) == 1  # Text, and yet not base64.
