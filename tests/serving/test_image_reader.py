import io
import random
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from trainshed.serving.image_reader import Reader, TooLarge, UnreadableImage, looks_like_an_image

READER = Reader(image_size=16, channels=3, resize="crop")
GREYS = np.add.outer(np.arange(16) * 4, np.arange(16) * 10).astype(np.uint8)
IMAGE = Image.fromarray(GREYS).convert("RGB")


def saved(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(IMAGE.rotate(90), "JPEG", exif=exif, quality=100)


@pytest.mark.parametrize(
    "content",
    [
        *(saved(IMAGE, form, quality=100) for form in ("JPEG", "WEBP", "BMP", "GIF", "PPM", "AVIF", "HEIF")),
        *(saved(IMAGE.convert(mode)) for mode in ("L", "LA", "RGBA")),
        saved(IMAGE, "TIFF"),
        saved(IMAGE.quantize(256)),
        saved(IMAGE.convert("CMYK"), "JPEG", quality=100),
        saved(Image.fromarray(GREYS.astype(np.uint16) * 257)),
        turned(),
    ],
    ids=lambda content: str(len(content)),
)
def test_one_image_reads_alike_however_it_was_saved(content):
    assert np.abs(READER.read(content).astype(int) - np.asarray(IMAGE)).max() <= 4


def test_what_is_transparent_is_white():
    assert READER.read(saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0)))).min() == 255


def test_crop_keeps_the_middle_and_stretch_keeps_the_edges():
    wide = saved(
        Image.fromarray(np.repeat([[255] * 20 + [0] * 24 + [255] * 20], 16, axis=0).astype(np.uint8))
    )
    assert Reader(16, 1, "crop").read(wide).max() == 0
    assert Reader(16, 1, "stretch").read(wide)[0, [0, 8, 15], 0].tolist() == [255, 0, 255]


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "HEIF"])
def test_damaged_bytes_give_pixels_or_our_own_error(form):
    generator, whole, refused = random.Random(0), saved(IMAGE, form), 0
    for _ in range(100):
        content = bytearray(whole[: generator.randrange(1, len(whole))])
        content[generator.randrange(len(content))] ^= 0x10
        try:
            assert READER.read(bytes(content)).shape == (16, 16, 3)
        except UnreadableImage:
            refused += 1
    assert refused > 50


def png_of_16_bits(colour_type, channels):
    """Pillow writes only grey ones."""
    values = np.dstack([GREYS.astype(np.uint16) * 257] * channels).astype(">u2")
    if channels % 2 == 0:
        values[..., -1] = 65535
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    chunks = [b"IHDR" + struct.pack(">2I5B", 16, 16, 16, colour_type, 0, 0, 0), b"IDAT" + rows, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def exif_of(orientation, *more):
    tags = [struct.pack("<2H2I", 0x0112, 3, 1, orientation), *more]
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + b"".join(tags) + bytes(4)


DEEP = GREYS.astype(np.uint16) * 257
RESOLUTION_AS_TEXT = struct.pack("<2HI4s", 282, 2, 3, b"72")
AS_PEOPLE_HAVE_THEM = {
    "16-bit colour": png_of_16_bits(2, 3),
    "16-bit colour and alpha": png_of_16_bits(6, 4),
    "16-bit grey and alpha": png_of_16_bits(4, 2),
    "big-endian": saved(Image.frombytes("I;16B", (16, 16), DEEP.astype(">u2").tobytes()), "TIFF"),
    "white is zero": saved(Image.fromarray(~DEEP), "TIFF", tiffinfo={262: 0}),
    "16-bit PGM": saved(Image.fromarray(DEEP), "PPM"),
    "CMYK TIFF": saved(IMAGE.convert("CMYK"), "TIFF"),
    "MPO": saved(IMAGE.rotate(90), "MPO", save_all=True, append_images=[IMAGE], exif=exif_of(6), quality=100),
    "a camera's odd tag": saved(IMAGE.rotate(90), "JPEG", exif=exif_of(6, RESOLUTION_AS_TEXT), quality=100),
    "damaged EXIF": saved(IMAGE, exif=b"Exif\0\0not a header"),
}


@pytest.mark.parametrize("name", AS_PEOPLE_HAVE_THEM)
def test_images_from_scanners_and_phones_read_like_the_plain_one(name):
    assert np.abs(READER.read(AS_PEOPLE_HAVE_THEM[name]).astype(int) - np.asarray(IMAGE)).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_heic_photo_is_turned_once(orientation):
    stored = IMAGE.resize((64, 48))
    content = saved(stored, "HEIF", exif=exif_of(orientation), quality=100)
    assert pillow_heif.open_heif(content).info["exif"] == exif_of(orientation)  # Twice, as an iPhone says it.
    shown = READER.read(saved(stored, exif=exif_of(orientation)))
    assert np.abs(READER.read(content).astype(int) - shown).max() <= 2


@pytest.mark.parametrize(("mode", "values"), [("RGB;16", np.dstack([DEEP] * 3)), ("I;16", DEEP)])
def test_a_heic_photo_of_10_bits_is_read(mode, values):
    file = io.BytesIO()
    pillow_heif.from_bytes(mode, (16, 16), values.tobytes()).save(file, quality=100)
    assert pillow_heif.open_heif(file).info["bit_depth"] == 10
    assert np.abs(READER.read(file.getvalue()).astype(int) - np.asarray(IMAGE)).max() <= 2


def test_a_tiled_heic_photo_that_is_cut_short_is_unreadable():
    content = saved(Image.effect_noise((128, 128), 40), "HEIF", tile_size=64)
    assert READER.read(content + b"a trailer, as some phones add").min() > 64
    for length in (len(content) // 2, len(content) - 10):
        with pytest.raises(UnreadableImage, match="cut short"):
            READER.read(content[:length])


@pytest.mark.parametrize("form", ["HEIF", "AVIF"])
def test_heic_and_avif_are_told_apart_under_the_brand_that_they_share(form):
    content = saved(IMAGE, form, quality=100)
    content = content[:8] + b"mif1" + content[12:]
    assert looks_like_an_image(io.BytesIO(content))
    assert np.abs(READER.read(content).astype(int) - np.asarray(IMAGE)).max() <= 4


def test_a_transparent_grey_of_16_bits_is_white():
    assert READER.read(saved(Image.fromarray(DEEP), transparency=0))[0, :2, 0].tolist() == [255, 10]


def test_any_image_in_any_orientation_reads_like_what_pillow_shows():
    generator = random.Random(0)
    for seed in range(100):
        shape = generator.randint(1, 40), generator.randint(1, 40), 4
        image = Image.fromarray(np.random.default_rng(seed).integers(0, 256, shape, np.uint8))
        image = image.convert(generator.choice(["1", "L", "LA", "P", "RGB", "RGBA"]))
        exif = exif_of(generator.randrange(10))
        content = saved(image, generator.choice(["PNG", "WEBP"]), exif=exif, lossless=True, method=0)
        reader = Reader(
            generator.randint(1, 20), generator.choice([1, 3]), generator.choice(["crop", "stretch"])
        )
        shown = saved(ImageOps.exif_transpose(Image.open(io.BytesIO(content))), exif=b"")
        assert np.array_equal(reader.read(content), reader.read(shown))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF"])
def test_the_limit_is_exact_and_pillow_keeps_its_own(form):
    theirs, content = Image.MAX_IMAGE_PIXELS, saved(IMAGE, form)
    assert READER.read(content, max_pixels=256).shape == (16, 16, 3)
    for limit in (255, 10):
        with pytest.raises(TooLarge, match="256 pixels"):
            READER.read(content, limit)
    assert theirs == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("error")
def test_a_photo_of_200_megapixels_is_read():
    # One block's code, repeated: encoding a real one would take seconds.
    head, _, rest = saved(Image.new("L", (16, 16), 128), "JPEG").partition(b"\xff\xda")
    head = head.replace(b"\x08\0\x10\0\x10", struct.pack(">B2H", 8, 12_240, 16_320))
    photo = head + b"\xff\xda" + rest[:8] + rest[8:-2] * (12_240 * 16_320 // 256) + rest[-2:]
    assert np.unique(READER.read(photo)).tolist() == [128]
