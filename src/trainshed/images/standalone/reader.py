"""From a picture's bytes to the pixels that a model takes. Training and serving share it."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

# Pillow knows more, but some of those run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")


class UnreadablePicture(ValueError):
    pass


@dataclass(frozen=True)
class Reader:
    image_size: int
    channels: int
    resize: str

    def read(self, content: bytes) -> NDArray[np.uint8]:
        try:
            with Image.open(io.BytesIO(content), formats=FORMATS) as image:
                # Lets JPEG decode a large photo at a fraction of its size and cost.
                image.draft(None, (2 * self.image_size, 2 * self.image_size))
                return self.fit(ImageOps.exif_transpose(image))
        except UnidentifiedImageError:
            raise UnreadablePicture(f"not one of {', '.join(FORMATS)}" if content else "empty") from None
        except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes.
            raise UnreadablePicture(str(error)) from error

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        if image.mode.startswith("I"):  # Converting 16 bits would clip, and leave nearly all of it white.
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        elif image.mode == "F":
            raise UnreadablePicture("floating-point pixels have no fixed range; save it with 8 or 16 bits")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if self.channels == 1 else "RGB")
        size = (self.image_size, self.image_size)
        if self.resize == "crop":
            image = ImageOps.fit(image, size, Image.Resampling.BILINEAR)
        else:
            image = image.resize(size, Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(*size, self.channels)
