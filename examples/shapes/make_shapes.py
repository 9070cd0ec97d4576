"""Writes shapes.zip into the current folder: made-up rings, crosses and squares, a folder for each.

The images are plain PGM and nothing is compressed, so the checksum depends on no library's version.
"""

import hashlib
import math
import random
import zipfile
from collections.abc import Callable
from pathlib import Path

SIDE = 16
EACH = 100
# Whether the pixel at (x, y) from the middle belongs to a shape of radius r.
SHAPES: dict[str, Callable[[int, int, int], bool]] = {
    "ring": lambda x, y, r: round(math.hypot(x, y)) == r,
    "cross": lambda x, y, r: x * y == 0 and abs(x + y) <= r,
    "square": lambda x, y, r: max(abs(x), abs(y)) == r,
}


def draw(shape: str, chance: random.Random) -> bytes:
    def between(low: int, high: int) -> int:
        return low + int(chance.random() * (high - low))  # Python keeps only `random()` the same for good.

    radius = between(3, 6)
    across, down = between(radius, SIDE - radius), between(radius, SIDE - radius)
    pixels = (
        between(0, 60) + 180 * SHAPES[shape](x - across, y - down, radius)
        for y in range(SIDE)
        for x in range(SIDE)
    )
    return f"P5 {SIDE} {SIDE} 255\n".encode() + bytes(pixels)


def main() -> None:
    file, chance = Path("shapes.zip"), random.Random(0)
    with zipfile.ZipFile(file, "w") as archive:
        for shape in SHAPES:
            for number in range(EACH):
                # A bare name would get today's date.
                archive.writestr(zipfile.ZipInfo(f"{shape}/{number}.pgm"), draw(shape, chance))
    print(hashlib.sha256(file.read_bytes()).hexdigest(), file)


if __name__ == "__main__":
    main()
