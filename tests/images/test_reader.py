import io
import random

import numpy as np
import pytest
from PIL import Image

from trainshed.images.standalone.reader import Reader, UnreadablePicture

READER = Reader(image_size=16, channels=3, resize="crop")
GREYS = np.add.outer(np.arange(16) * 4, np.arange(16) * 10).astype(np.uint8)
PICTURE = Image.fromarray(GREYS).convert("RGB")


def saved(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PICTURE.rotate(90), "JPEG", exif=exif, quality=100)


@pytest.mark.parametrize(
    "content",
    [
        *(saved(PICTURE, form, quality=100) for form in ("JPEG", "WEBP", "BMP", "GIF", "PPM", "AVIF")),
        *(saved(PICTURE.convert(mode)) for mode in ("L", "LA", "RGBA")),
        saved(PICTURE, "TIFF"),
        saved(PICTURE.quantize(256)),
        saved(PICTURE.convert("CMYK"), "JPEG", quality=100),
        saved(Image.fromarray(GREYS.astype(np.uint16) * 257)),
        turned(),
    ],
    ids=lambda content: str(len(content)),
)
def test_one_picture_reads_alike_however_it_was_saved(content):
    assert np.abs(READER.read(content).astype(int) - np.asarray(PICTURE)).max() <= 4


def test_what_is_transparent_is_white():
    assert READER.read(saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0)))).min() == 255


def test_crop_keeps_the_middle_and_stretch_keeps_the_edges():
    wide = saved(
        Image.fromarray(np.repeat([[255] * 20 + [0] * 24 + [255] * 20], 16, axis=0).astype(np.uint8))
    )
    assert Reader(16, 1, "crop").read(wide).max() == 0
    assert Reader(16, 1, "stretch").read(wide)[0, [0, 8, 15], 0].tolist() == [255, 0, 255]


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP"])
def test_damaged_bytes_give_pixels_or_our_own_error(form):
    generator, whole, refused = random.Random(0), saved(PICTURE, form), 0
    for _ in range(100):
        content = bytearray(whole[: generator.randrange(1, len(whole))])
        content[generator.randrange(len(content))] ^= 0x10
        try:
            assert READER.read(bytes(content)).shape == (16, 16, 3)
        except UnreadablePicture:
            refused += 1
    assert refused > 50
