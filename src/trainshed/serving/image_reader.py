"""Decodes an image's bytes into the pixels that a model takes. Training and serving share it."""

import io
import math
import os
import re
import struct
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .pixels import OutOfRange, PixelRange

MAX_PIXELS = 300_000_000  # The largest phone photos have 200 million.
# A registered model does not store the limit, since a changed one would then make it another model.
MAX_PIXELS_VARIABLE = "TRAINSHED_MAX_PIXELS"
MAX_BYTES_PER_PIXEL = 8  # 16-bit colour with alpha, not compressed.

# Pillow reads more formats, but runs external programs for some of them.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF")
# Signatures of images that Pillow cannot open, by the reason to report.
UNSUPPORTED = {
    "a HEIC file that is damaged or cut short": rb"(?s)....ftyp(?:(?:mif1|msf1)(?:....){1,4}?)?he[iv][cxms]",
    "JPEG XL is not read; export it as JPEG": rb"\0\0\0\x0cJXL |\xff\x0a",
}
LARGE_IMAGE_PIXELS = 50_000_000  # Images with more pixels are decoded one at a time.
EXIF_ROTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_pillow_limit_lock = threading.Lock()

pillow_heif.register_heif_opener()


class UnreadableImage(ValueError):
    """The bytes cannot be turned into a model's pixels."""


class TooLarge(UnreadableImage):
    """The image has more pixels than the limit."""


class PixelRangeMismatch(UnreadableImage):
    """The image is valid, but its values do not fit the range of the training images."""


@dataclass(frozen=True)
class Reader:
    """Decodes images and brings them to one model's size, channels and range of values."""

    image_size: int
    channels: int
    resize: str
    pixel_range: PixelRange = field(default_factory=PixelRange)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Reader":
        """Build the reader that a data set or a model has stored."""
        return cls(**{**settings, "pixel_range": PixelRange(**settings.get("pixel_range", {}))})

    def read(self, content: bytes, max_pixels: int = MAX_PIXELS) -> NDArray[np.uint8]:
        with self.open(content, max_pixels) as image:
            return self.fit(image)

    @contextmanager
    def open(self, content: bytes, max_pixels: int) -> Iterator[Image.Image]:
        """Yield the image before it is decoded. Whatever fails in the block raises UnreadableImage."""
        try:
            with ExitStack() as limit:
                limit.enter_context(_pillow_limit(max_pixels))
                with Image.open(io.BytesIO(content), formats=FORMATS) as image:
                    full_size = image.size
                    if image.format == "HEIF":  # Its draft is its thumbnail, which may predate an edit.
                        _check_not_truncated(content)
                    else:  # Lets JPEG decode a large photo at a fraction of its size and cost.
                        image.draft(None, (2 * self.image_size, 2 * self.image_size))
                    if (
                        math.prod(full_size if "progressive" in image.info else image.size)
                        <= LARGE_IMAGE_PIXELS
                    ):
                        limit.close()
                    yield image
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            pixels = int(re.findall(r"\d+", str(error))[0])
            raise TooLarge(f"{pixels:,} pixels") from None
        except UnidentifiedImageError:
            raise UnreadableImage(_why_unknown(content)) from None
        except OutOfRange as error:
            raise PixelRangeMismatch(str(error)) from None
        except MemoryError:  # The machine's fault, for which a good image must not be left out.
            raise
        except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes.
            raise UnreadableImage(str(error).strip() or "damaged") from error

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the image as 8-bit pixels: upright, on white, and in the model's channels and size."""
        scaled, rotation = self.pixel_range.to_8_bits(image), _exif_rotation(image)
        image = scaled if rotation is None else scaled.transpose(rotation)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode != (mode := "L" if self.channels == 1 else "RGB"):
            image = image.convert(mode)
        size = (self.image_size, self.image_size)
        if self.resize == "crop":
            image = ImageOps.fit(image, size, Image.Resampling.BILINEAR)
        else:
            image = image.resize(size, Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(*size, self.channels)


def serving_max_pixels() -> int:
    given = os.environ.get(MAX_PIXELS_VARIABLE) or str(MAX_PIXELS)
    if not given.isdecimal():
        raise ValueError(f"{MAX_PIXELS_VARIABLE}={given} should be a whole number, such as {MAX_PIXELS}.")
    return int(given)


def max_file_bytes(max_pixels: int) -> int:
    """Return the size of the largest file worth reading. A lowered limit leaves room for further frames."""
    return MAX_BYTES_PER_PIXEL * max(max_pixels, MAX_PIXELS)


def looks_like_an_image(file: IO[bytes]) -> bool:
    """Check the header. An oversized or unsupported image counts, so that it is reported later."""
    head = file.read(32)
    try:
        with _pillow_limit(LARGE_IMAGE_PIXELS), Image.open(file, formats=FORMATS):
            return True
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return True
    except Exception:
        return any(re.match(pattern, head) for pattern in UNSUPPORTED.values())


@contextmanager
def _pillow_limit(max_pixels: int) -> Iterator[None]:
    """Set Pillow's pixel limit for the block. Pillow checks it before allocating, but it is process-wide."""
    # Pillow's other warnings are about EXIF, and name no file.
    with _pillow_limit_lock, warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, max_pixels
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous


def _why_unknown(content: bytes) -> str:
    for cause, pattern in UNSUPPORTED.items():
        if re.match(pattern, content):
            return cause
    if content.startswith((b"II*\0", b"MM\0*")):  # Not in UNSUPPORTED, since camera raw files begin so too.
        return "a TIFF that is damaged, or has 64-bit pixels, floating-point colour or many bands"
    return f"not one of {', '.join(FORMATS)}" if content else "empty"


def _check_not_truncated(heic: bytes) -> None:
    """Raise if the file is cut short. Phones store tiles, and libheif leaves the missing ones black."""
    start = 0
    while start + 16 <= len(heic):
        size, kind, long_size = struct.unpack_from(">I4sQ", heic, start)
        start += max(long_size if size == 1 else size or len(heic) - start, 8)
        if kind == b"mdat" and start > len(heic):
            raise ValueError("a HEIC file that is cut short")


def _exif_rotation(image: Image.Image) -> Image.Transpose | None:
    """Return the rotation that EXIF asks for. HEIC and TIFF rotate as they load, and then ask for none.

    Pillow's exif_transpose writes the EXIF anew, and fails on some cameras' tags.
    """
    image.load()
    try:
        return EXIF_ROTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # Damaged EXIF beside sound pixels.
        return None
