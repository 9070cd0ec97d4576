"""Measures how many edited copies `prepare` finds, and which images it takes for copies in unedited data.

The thresholds were chosen on Imagenette's and MNIST's training images, scikit-learn's digits and half of
elpv. Recall is measured on Imagenette's val/ and on a sample of all of elpv.
"""

import argparse
import gzip
import io
import os
import random
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from real_data import RealData
from trainshed.data.images.duplicates import Pixels, find_near_copies, make_thumbnails
from trainshed.errors import InputError
from trainshed.serving.image_reader import Reader


def saved(image: Image.Image, kind: str = "JPEG", **options: int) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content)).convert("RGB")


def resized(image: Image.Image, factor: float) -> bytes:
    return saved(image.resize((int(image.width * factor), int(image.height * factor))), quality=85)


EDITS: dict[str, Callable[[Image.Image], bytes]] = {
    "JPEG 95": lambda image: saved(image, quality=95),
    "JPEG 75": lambda image: saved(image, quality=75),
    "JPEG 50": lambda image: saved(image, quality=50),
    "JPEG 85, then 60": lambda image: saved(opened(saved(image, quality=85)), quality=60),
    "PNG": lambda image: saved(image, "PNG", compress_level=1),
    "WebP 80": lambda image: saved(image, "WEBP", quality=80, method=0),
    "half size": lambda image: resized(image, 0.5),
    "3/4 size": lambda image: resized(image, 0.75),
    "double size": lambda image: resized(image, 2),
}


def decoded(files: list[bytes], size: int) -> Pixels:
    return np.stack([Reader(size, 3, "crop").read(file) for file in files])


def matches(train: Pixels, test: Pixels) -> dict[int, int]:
    """Map rows to those of their originals. The test rows are numbered after the training rows."""
    rows = list(map(str, range(len(train) + len(test))))
    pixels = {"train": train, "test": test, "val": test[:0]}
    found = find_near_copies(
        pixels,
        {split: make_thumbnails(each) for split, each in pixels.items()},
        {"train": rows[: len(train)], "test": rows[len(train) :], "val": []},
    )
    return {int(copy): int(original) for copy, original in found.items()}


def report_recall(name: str, files: list[bytes], count: int, sizes: list[int]) -> None:
    files = random.Random(0).sample(files, min(count, len(files)))
    originals = [decoded(files, size) for size in sizes]
    print(f"{name}: recall on {len(files)} images at {sizes} px")
    for kind, edit in EDITS.items():
        edited = [edit(opened(file)) for file in files]
        found = [matches(train, decoded(edited, train.shape[1])) for train in originals]
        recalls = [
            np.mean([each.get(len(files) + row) == row for row in range(len(files))]) for each in found
        ]
        print(f"  {kind:18}", *(f"{recall:7.1%}" for recall in recalls), flush=True)


def report_matches(name: str, pixels: Pixels, train: int, names: list[str] | None = None) -> None:
    start, cpu_start = time.perf_counter(), time.process_time()
    found = matches(pixels[:train], pixels[train:])
    seconds = f"{time.perf_counter() - start:.1f} s ({time.process_time() - cpu_start:.1f} s of CPU)"
    print(f"{name} at {pixels.shape[1]} px: {len(found)} of {len(pixels) - train:,} match, in {seconds}")
    for pair in sorted(found.items()):
        print(" ", " = ".join(names[row] if names else str(row) for row in pair), flush=True)


def report_unedited(data: RealData, elpv: dict[str, bytes], sizes: list[int]) -> None:
    """Some matches are true duplicates, so each is named."""
    digits = (load_digits().images[..., None] * 255 / 16).astype(np.uint8)
    report_matches("digits, all pairs", digits, 0)
    folder = data._fetch("train/mnist", "train-images-idx3*", "t10k-images-idx3*")
    files = [next(folder.glob(f"{split}-images*")).read_bytes() for split in ("train", "t10k")]
    rows = b"".join((gzip.decompress(file) if file[0] else file)[16:] for file in files)
    report_matches("MNIST", np.frombuffer(rows, np.uint8).reshape(-1, 28, 28, 1), 55_000)
    for size in sizes if elpv else []:
        report_matches("elpv, all pairs", decoded(list(elpv.values()), size), 0, list(elpv))
    train, val = (sorted(data.imagenette.glob(f"{split}/*/*.JPEG")) for split in ("train", "val"))
    pixels = decoded([path.read_bytes() for path in train + val], 128)
    names = [str(path.relative_to(data.imagenette)) for path in train + val]
    report_matches("Imagenette", pixels, len(train), names)


def read_elpv(folder: Path | None) -> dict[str, bytes]:
    if not (file := folder and next(folder.rglob("elpv.tgz"), None)):
        print("elpv is left out: it needs an elpv.tgz in --data.")
        return {}
    with tarfile.open(file) as archive:
        cells = (member for member in archive if member.name.endswith(".jpg"))
        return dict(sorted((Path(cell.name).stem, archive.extractfile(cell).read()) for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["recall", "matches"], help="default: both")
    parser.add_argument("--data", type=Path, metavar="DIR", help="copies of the data; default: download it")
    parser.add_argument("--images", type=int, default=200, metavar="N", help="to edit; default: 200")
    parser.add_argument("--sizes", type=int, nargs="+", default=[224, 128, 64, 32], metavar="PX")
    options = parser.parse_args()
    if min(options.images, *options.sizes) < 1:
        parser.error("--images and --sizes should be 1 or more")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINSHED_HOME"] = f"{folder}/home"  # Fetching the data leaves the user's alone.
        data, elpv = RealData(options.data, Path(folder)), read_elpv(options.data)
        if options.only != "matches":
            photos = [path.read_bytes() for path in sorted(data.imagenette.glob("val/*/*.JPEG"))]
            report_recall("Imagenette", photos, options.images, options.sizes)
            if elpv:
                report_recall("elpv", list(elpv.values()), options.images, options.sizes)
        if options.only != "recall":
            report_unedited(data, elpv, options.sizes)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
