"""From a picture's bytes to the pixels that a model takes. Training and serving share it.

A link in images/standalone/ copies it into registered models, so it may import nothing from trainshed.
"""

import io
import math
import re
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .limit import MAX_PIXELS

# Pillow knows more, but some of those run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
# Phones and browsers save these, and Pillow does not read them.
NOT_READ = {
    "HEIC": re.compile(rb"....ftyp(?:(?:mif1|msf1)(?:....){1,4}?)?(?:he[iv][cxms])", re.DOTALL),
    "JPEG XL": re.compile(rb"\0\0\0\x0cJXL |\xff\x0a"),
}
LARGE = 50_000_000  # Pictures with more pixels are decoded one at a time.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WHITE_IS_ZERO = 0

_pillows_limit = threading.Lock()


class UnreadablePicture(ValueError):
    pass


class TooLarge(UnreadablePicture):
    pass


@dataclass(frozen=True)
class Reader:
    image_size: int
    channels: int
    resize: str

    def read(self, content: bytes, max_pixels: int = MAX_PIXELS) -> NDArray[np.uint8]:
        try:
            with ExitStack() as limit:
                limit.enter_context(_limited_to(max_pixels))
                with Image.open(io.BytesIO(content), formats=FORMATS) as image:
                    whole = image.size
                    # Lets JPEG decode a large photo at a fraction of its size and cost.
                    image.draft(None, (2 * self.image_size, 2 * self.image_size))
                    if math.prod(whole if "progressive" in image.info else image.size) <= LARGE:
                        limit.close()
                    return self.fit(_upright(image))
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            pixels = int(re.findall(r"\d+", str(error))[0])
            raise TooLarge(f"{pixels:,} pixels") from None
        except UnidentifiedImageError:
            raise UnreadablePicture(_why_unknown(content)) from None
        except MemoryError:  # The machine's fault, for which a good picture must not be left out.
            raise
        except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes.
            raise UnreadablePicture(str(error) or "damaged") from error

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        if image.mode.startswith("I"):
            image = _in_eight_bits(image)
        elif image.mode == "F":
            raise UnreadablePicture("floating-point pixels have no fixed range; save it with 8 or 16 bits")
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


def looks_like_a_picture(file: IO[bytes]) -> bool:
    """By its header. One that is too large, or in a format that is not read, counts: it is reported."""
    head = file.read(32)
    try:
        with _limited_to(LARGE), Image.open(file, formats=FORMATS):
            return True
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return True
    except Exception:
        return any(pattern.match(head) for pattern in NOT_READ.values())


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
    for name, pattern in NOT_READ.items():
        if pattern.match(content):
            return f"{name} is not read; export it as JPEG"
    return f"not one of {', '.join(FORMATS)}" if content else "empty"


def _upright(image: Image.Image) -> Image.Image:
    """Not Pillow's exif_transpose, which writes the EXIF anew and fails on some cameras' tags."""
    image.load()
    try:
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # Damaged EXIF beside sound pixels.
        return image
    return image if turn is None else image.transpose(turn)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip, and leave nearly all of it white."""
    values = np.asarray(image)
    greys = (values.clip(0, 65535) >> 8).astype(np.uint8)
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
        greys = ~greys
    if "transparency" in image.info:
        greys[values == image.info["transparency"]] = 255
    return Image.fromarray(greys)
