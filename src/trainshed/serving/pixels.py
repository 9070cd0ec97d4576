"""Converts pixel values: high-bit-depth images to 8 bits, and arrays to PNG or TIFF files."""

import io
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

MAX_SAMPLED_PIXELS = 1_000_000  # Enough to measure an image's extent.
MAX_EXCESS = 2  # Values up to this many range widths beyond the range are clipped.
MIN_COLOUR_WIDTH = 2**14  # Pillow keeps the high byte of 16-bit colour, which is 64 levels of this range.
NO_DATA = (-32768, -9999)  # What scanners and maps write where they have no value.
# libtiff unpacks to the machine's byte order, and Pillow would swap these again.
NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
GDAL_NO_DATA, WHITE_IS_ZERO, UNSIGNED = 42113, 0, 1


class OutOfRange(ValueError):
    """The image would lose its content if it were scaled to the model's range."""


class Extent(NamedTuple):
    """The range of one image's values, without its few most extreme pixels."""

    low: float
    median: float
    high: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


@dataclass(frozen=True)
class PixelRange:
    """The values that become black and white. The defaults are those of a model of 8-bit images."""

    low: float = 0
    high: float = 2**16
    min_peak: float = 2**13  # A fainter image is taken to be on another scale.
    takes_8_bit: bool = True

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    def to_8_bits(self, image: Image.Image) -> Image.Image:
        """Scale an image that is not loaded yet. Raise OutOfRange if it would lose its content."""
        if not is_high_bit_depth(image):
            if not self.takes_8_bit:
                raise OutOfRange(f"it has 8 bits, and the training images have more, with values from {self}")
            return image
        values = _values(image)
        extent = _extent(values)
        if values.ndim == 3 and (self.high - self.low < MIN_COLOUR_WIDTH or extent.peak < self.min_peak):
            raise OutOfRange(
                "only the high 8 bits of 16-bit colour are read, and its values are too small for that; "
                "save it as 16-bit grey, or scale it to 8 bits"
            )
        self._check(extent)
        scaled = self._scale(values)
        if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
            scaled = ~scaled
        if values.ndim == 2 and "transparency" in image.info:
            scaled[values == image.info["transparency"]] = 255
        result = Image.fromarray(scaled)
        if values.ndim == 3 and image.has_transparency_data:
            result.putalpha(image.convert("RGBA").getchannel("A"))
        return result

    def as_tiff(self, pixels: NDArray[np.uint8]) -> bytes:
        """Return a grey floating-point file that this range scales back to `pixels`."""
        greys = np.asarray(_as_image(pixels).convert("F"))
        file = io.BytesIO()
        Image.fromarray(self.low + (greys + 0.5) * ((self.high - self.low) / 256)).save(file, "TIFF")
        return file.getvalue()

    def _check(self, extent: Extent) -> None:
        excess = max(self.low - extent.low, extent.high - self.high) / (self.high - self.low)
        values = f"its values, {extent.low:g} to {extent.high:g},"
        if excess > MAX_EXCESS or not self.low <= extent.median <= self.high:
            raise OutOfRange(f"{values} lie outside the model's range, {self}")
        if 0 < extent.peak < self.min_peak:  # All zeros mean the same on any scale.
            raise OutOfRange(f"{values} would come out blank in the model's range, {self}")

    def _scale(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        scaled = values.astype(np.result_type(values, np.float32))
        np.nan_to_num(scaled, copy=False, nan=self.low).clip(self.low, self.high, out=scaled)
        scaled -= self.low
        scaled *= 256 / (self.high - self.low)
        return scaled.clip(0, 255, out=scaled).astype(np.uint8)


def is_high_bit_depth(image: Image.Image) -> bool:
    """Return whether the file has more than 8 bits a channel. Once loaded, colour images no longer tell."""
    if image.mode.startswith(("I", "F")):
        return True
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", None)):
        return False
    if image.format == "TIFF":
        return 16 in getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    if image.format == "PPM":
        return isinstance(tiles[0].args, tuple) and tiles[0].args[-1] == 2**16 - 1
    return image.format == "PNG" and tiles[0].args.endswith(";16B")


def measure_extent(image: Image.Image) -> Extent:
    return _extent(_values(image))


def as_png(pixels: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    _as_image(pixels).save(file, "PNG")
    return file.getvalue()


def _values(image: Image.Image) -> NDArray[Any]:
    tiles = getattr(image, "tile", [])
    if tiles and tiles[0].codec_name == "libtiff" and (native := NATIVE.get(tiles[0].args[0])):
        tiles[0] = tiles[0]._replace(args=(native, *tiles[0].args[1:]))
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if values.ndim == 3:
        return np.asarray(values[..., :3] * np.uint16(257))
    if image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (UNSIGNED,))[0] == UNSIGNED:
        values = values.view(np.uint32)  # Pillow has only signed 32-bit pixels.
    with suppress(KeyError, ValueError):
        values = np.where(values == float(tags[GDAL_NO_DATA]), np.float32("nan"), values)
    return values


def _extent(values: NDArray[Any]) -> Extent:
    step = math.ceil(math.sqrt(values.size / MAX_SAMPLED_PIXELS))
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = np.sort(sample[(np.abs(sample) < 1e30) & ~np.isin(sample, NO_DATA)])
    if not len(sample):
        raise OutOfRange("none of its pixels has a value")
    outliers = min(len(sample) // 10, max(8, len(sample) // 1000))
    return Extent(*sample[[outliers, len(sample) // 2, -1 - outliers]].tolist())


def _as_image(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
