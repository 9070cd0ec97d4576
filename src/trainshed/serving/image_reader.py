"""From an image's bytes to the pixels that a model takes. Training and serving share it.

A link in images/standalone/ copies it into registered models, so it may import nothing from trainshed.
"""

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
VARIABLE = "TRAINSHED_MAX_PIXELS"
BYTES_A_PIXEL = 8  # 16-bit colour with alpha, not compressed.

# Pillow knows more, but some of those run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF")
# How files begin that are images, although Pillow cannot open them.
NOT_OPENED = {
    "a HEIC file that is damaged or cut short": rb"(?s)....ftyp(?:(?:mif1|msf1)(?:....){1,4}?)?he[iv][cxms]",
    "JPEG XL is not read; export it as JPEG": rb"\0\0\0\x0cJXL |\xff\x0a",
}
LARGE = 50_000_000  # Images with more pixels are decoded one at a time.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_pillows_limit = threading.Lock()


def limit_in_serving() -> int:
    given = os.environ.get(VARIABLE) or str(MAX_PIXELS)
    if not given.isdecimal():
        raise ValueError(f"{VARIABLE}={given} should be a whole number, such as {MAX_PIXELS}.")
    return int(given)


def most_bytes(max_pixels: int) -> int:
    """A longer file is not even read into memory. A lowered limit leaves room for further frames."""
    return BYTES_A_PIXEL * max(max_pixels, MAX_PIXELS)


pillow_heif.register_heif_opener()


class UnreadableImage(ValueError):
    pass


class TooLarge(UnreadableImage):
    pass


class Unmatched(UnreadableImage):
    """A sound image whose values cannot be matched to the range of the training images."""


@dataclass(frozen=True)
class Reader:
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
                limit.enter_context(_limited_to(max_pixels))
                with Image.open(io.BytesIO(content), formats=FORMATS) as image:
                    whole = image.size
                    if image.format == "HEIF":  # Its draft is its thumbnail, which may predate an edit.
                        _check_whole(content)
                    else:  # Lets JPEG decode a large photo at a fraction of its size and cost.
                        image.draft(None, (2 * self.image_size, 2 * self.image_size))
                    if math.prod(whole if "progressive" in image.info else image.size) <= LARGE:
                        limit.close()
                    yield image
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            pixels = int(re.findall(r"\d+", str(error))[0])
            raise TooLarge(f"{pixels:,} pixels") from None
        except UnidentifiedImageError:
            raise UnreadableImage(_why_unknown(content)) from None
        except OutOfRange as error:
            raise Unmatched(str(error)) from None
        except MemoryError:  # The machine's fault, for which a good image must not be left out.
            raise
        except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes.
            raise UnreadableImage(str(error).strip() or "damaged") from error

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        scaled, turn = self.pixel_range.to_8_bits(image), _turn_upright(image)
        image = scaled if turn is None else scaled.transpose(turn)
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


def looks_like_an_image(file: IO[bytes]) -> bool:
    """By its header. One that is too large, or in a format that is not read, counts: it is reported."""
    head = file.read(32)
    try:
        with _limited_to(LARGE), Image.open(file, formats=FORMATS):
            return True
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return True
    except Exception:
        return any(re.match(pattern, head) for pattern in NOT_OPENED.values())


@contextmanager
def _limited_to(max_pixels: int) -> Iterator[None]:
    """Pillow checks before it allocates, but has one limit for the whole process, which gets it back."""
    with _pillows_limit, warnings.catch_warnings(action="ignore"):  # Others are about EXIF, and name no file.
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, max_pixels
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def _why_unknown(content: bytes) -> str:
    for cause, pattern in NOT_OPENED.items():
        if re.match(pattern, content):
            return cause
    if content.startswith((b"II*\0", b"MM\0*")):  # Not in NOT_OPENED, since cameras' raw files begin so too.
        return "a TIFF that is damaged, or has 64-bit pixels, floating-point colour or many bands"
    return f"not one of {', '.join(FORMATS)}" if content else "empty"


def _check_whole(heic: bytes) -> None:
    """Raise if the file is cut short. Phones store tiles, and libheif leaves the missing ones black."""
    start = 0
    while start + 16 <= len(heic):
        size, kind, long_size = struct.unpack_from(">I4sQ", heic, start)
        start += max(long_size if size == 1 else size or len(heic) - start, 8)
        if kind == b"mdat" and start > len(heic):
            raise ValueError("a HEIC file that is cut short")


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    """Return the turn that EXIF asks for. HEIC and TIFF are turned as they load, and then ask for none.

    Pillow's exif_transpose writes the EXIF anew, and fails on some cameras' tags.
    """
    image.load()
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # Damaged EXIF beside sound pixels.
        return None
