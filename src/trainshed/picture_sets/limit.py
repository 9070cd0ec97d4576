"""The most pixels that a picture may have. Like the reader, it is copied into registered models."""

import os

MAX_PIXELS = 300_000_000  # The largest phone photos have 200 million.
# A registered model does not store the limit, since a changed one would then make it another model.
VARIABLE = "TRAINSHED_MAX_PIXELS"
BYTES_A_PIXEL = 8  # 16-bit colour with alpha, not compressed.


def limit_in_serving() -> int:
    given = os.environ.get(VARIABLE) or str(MAX_PIXELS)
    if not given.isdecimal():
        raise ValueError(f"{VARIABLE}={given} should be a whole number, such as {MAX_PIXELS}.")
    return int(given)


def most_bytes(max_pixels: int) -> int:
    """A longer file is not even read into memory. A lowered limit leaves room for further frames."""
    return BYTES_A_PIXEL * max(max_pixels, MAX_PIXELS)
