"""Trains on labels with known errors, and prints the precision and the recall of `trainshed audit`."""

import argparse
import csv
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from os import environ
from pathlib import Path

import numpy as np

from real_data import RealData
from trainshed.data.formats.idx import read_idx, write_idx
from trainshed.data.settings import DataSettings
from trainshed.data.sources.digits import write_digits

SAMPLE_SIZE = 1500
NOISE = (0, 1, 5, 25, 50)  # The columns of noisy_imagenette.csv, in percent.


@dataclass(frozen=True)
class Case:
    name: str
    run: list[str]
    errors: dict[str, str]  # The true label of each example that has another.


def imagenette(root: Path, sample: int, noise: int, scratch: Path) -> Case:
    """Samples share no image. They come from train/, since the file plants no error in val/."""
    with (root / "noisy_imagenette.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["is_valid"] == "False"]
    random.Random(0).shuffle(rows)
    folder, labels = scratch / f"sample-{sample}", scratch / f"labels-{sample}-{noise}.csv"
    folder.mkdir(exist_ok=True)
    lines, errors = ["path,label"], {}
    for row in rows[sample * SAMPLE_SIZE :][:SAMPLE_SIZE]:
        name = Path(shutil.copy2(root / row["path"], folder)).name
        lines.append(f"{name},{row[f'noisy_labels_{noise}']}")
        if row[f"noisy_labels_{noise}"] != row["noisy_labels_0"]:
            errors[name] = row["noisy_labels_0"]
    labels.write_text("\n".join(lines))
    run = ["train/images", f"data.source={folder}", f"data.labels={labels}"]
    return Case(f"imagenette-{sample}-{noise}", run, errors)


def digits(sample: int, noise: int, scratch: Path) -> Case:
    """The images are always the same, and the sample seeds the errors."""
    folder = scratch / f"digits-{sample}-{noise}"
    folder.mkdir()
    write_digits(folder)
    file = folder / "train-labels-idx1-ubyte"
    true = np.array(read_idx(file, 1, DataSettings(source="digits").limits))
    generator, labels = np.random.default_rng(sample), true.copy()
    rows = generator.choice(len(true), len(true) * noise // 100, replace=False)
    labels[rows] = (true[rows] + generator.integers(1, 10, len(rows))) % 10
    write_idx(file, labels)
    errors = {f"train-images-idx3-ubyte#{row}": str(true[row]) for row in rows}
    return Case(folder.name, ["train/digits", f"data.source={folder}"], errors)


def measure(case: Case, home: Path) -> str:
    def trainshed(*arguments: str) -> str:
        command = [sys.executable, "-m", "trainshed", *arguments, "--json"]
        done = subprocess.run(
            command, env=environ | {"TRAINSHED_HOME": str(home)}, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    version = json.loads(trainshed("run", *case.run, f"register.name={case.name}"))["model"]["version"]
    started = time.monotonic()
    listed = list(map(json.loads, trainshed("audit", f"{case.name}/{version}").splitlines()))
    seconds = time.monotonic() - started
    found = [row for row in listed if row["input"] in case.errors]
    mended = sum(row["suggested"] == case.errors[row["input"]] for row in found)
    splits = Counter(row["split"] for row in found)
    text = f"{case.name}: {len(case.errors)} errors, {len(listed)} listed in {seconds:.0f} s"
    if not found:
        return text
    return (
        f"{text}; precision {len(found) / len(listed):.2f}, recall {len(found) / len(case.errors):.2f}; "
        f"{mended} of {len(found)} suggestions are right; found in {dict(splits)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=("imagenette", "digits"))
    parser.add_argument("--noise", type=int, nargs="+", choices=NOISE, default=[0, 5, 25], help="in percent")
    parser.add_argument(
        "--sample", type=int, choices=range(6), default=1, help="default: 1; the method was chosen on 0"
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="holds imagenette2-160, or its .tgz; default: download it"
    )
    parser.add_argument("--home", type=Path, metavar="DIR", help="keeps the features for the next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = RealData(options.data, scratch)
        unpacked = options.data and next(options.data.rglob("noisy_imagenette.csv"), None)
        for noise in options.noise:
            if options.name == "digits":
                case = digits(options.sample, noise, scratch)
            else:
                root = unpacked.parent if unpacked else data.imagenette
                case = imagenette(root, options.sample, noise, scratch)
            print(measure(case, options.home or scratch / "home"), flush=True)


if __name__ == "__main__":
    main()
