"""Plays many nights of `train/images` on Imagenette's photos, and checks the gate against the truth.

    python benchmarks/nights.py [--nights 60] [--seed 0] [--image-size 96] [--data DIR]

The runs get photos from Imagenette's train/, with the changes and accidents of accidents.py. A version's true
accuracy is on photos from val/, which no run sees, of the classes that there really are that night.
"""

import argparse
import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import trainshed
from accidents import Night, plan_nights
from real_data import RealData
from trainshed.deployments.servers import configure_environment
from trainshed.engines.settings import ONEDNN

NAME = "nights"
TRUE_PHOTOS = 200  # Of each class.
MAX_FALL = 0.02


class Outcome(NamedTuple):
    night: Night
    verdict: str
    before: float  # The true accuracy of the champion in the evening,
    offered: float  # of the night's version,
    after: float  # and of the champion in the morning.


class Truth:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self.scratch = folder, scratch
        self.predictor = functools.lru_cache(2)(self._predictor)
        self.of_class = functools.cache(self._of_class)

    def accuracy(self, version: int, classes: list[str]) -> float:
        return float(np.mean([self.of_class(version, name) for name in classes]))

    def _of_class(self, version: int, name: str) -> float:
        images = [file.read_bytes() for file in sorted((self.folder / name).iterdir())[:TRUE_PHOTOS]]
        return float(
            np.mean(self.predictor(version).predict(pd.DataFrame({"image": images}))["label"] == name)
        )

    def _predictor(self, version: int):
        from trainshed.tracking.registry import find_registry

        return find_registry(NAME).fetch(version, Path(tempfile.mkdtemp(dir=self.scratch))).load()


def play(nights: list[Night], truth: Truth, folder: Path, image_size: int) -> list[Outcome]:
    outcomes, champion = [], None
    for number, night in enumerate(nights, 1):
        shutil.rmtree(folder, ignore_errors=True)
        for photo in night.photos:
            (folder / photo.label).mkdir(parents=True, exist_ok=True)
            (folder / photo.path).write_bytes(photo.content())
        settings = [f"data.source={folder}", f"register.name={NAME}", f"data.image_size={image_size}"]
        summary = trainshed.run("train/images", [*settings, *night.overrides])
        model = summary["model"]
        verdict = "held" if model["held"] else "promoted" if model["promoted"] else "not promoted"
        versions = champion or model["champion"], model["version"], (champion := model["champion"])
        outcomes.append(Outcome(night, verdict, *(truth.accuracy(each, night.classes) for each in versions)))
        degraded = any("has degraded" in warning for warning in summary["warnings"])
        figures = "champion {:.3f}, offered {:.3f}".format(*outcomes[-1][2:])
        said = "; ".join([verdict, *model["held"][:1], *(["degraded"] if degraded else [])])
        print(f"{number:3} {night.event}, {len(night.photos)} photos: {figures}; {said}", flush=True)
    return outcomes


def report(outcomes: list[Outcome]) -> None:
    falls = [each.before - each.after for each in outcomes]
    accidents = [each for each in outcomes if each.night.is_accident]
    healthy = [each for each in outcomes[1:] if not each.night.is_accident]
    improvements = [each for each in healthy if each.offered > each.before]
    print(
        f"\nNights on which the champion's true accuracy fell by more than {100 * MAX_FALL:g} points: "
        f"{sum(fall > MAX_FALL for fall in falls)} of {len(outcomes)}. "
        f"The largest fall: {100 * max(falls):.1f}."
    )
    print(f"Real improvements that were held: {_count(improvements, 'held')} of {len(improvements)}.")
    for title, some in {
        "Real improvements": improvements,
        "Healthy nights": healthy,
        "Accidents": accidents,
    }.items():
        counts = (f"{_count(some, verdict)} {verdict}" for verdict in ("promoted", "not promoted", "held"))
        print(f"{title}: {', '.join(counts)}.")


def _count(outcomes: list[Outcome], verdict: str) -> int:
    return sum(each.verdict == verdict for each in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nights", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--image-size", type=int, default=96, help="small, so that the model makes mistakes")
    parser.add_argument("--data", type=Path, help="a folder that holds imagenette2-160.tgz")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ.update(ONEDNN, TRAINSHED_HOME=str(scratch / "home"))
        configure_environment()
        from prefect.settings import PREFECT_API_URL, temporary_settings  # Prefect reads the environment.

        from trainshed.deployments.servers import bind, prefect_server

        imagenette = RealData(options.data, scratch).imagenette
        nights = plan_nights(imagenette / "train", options.nights, options.seed)
        with (
            prefect_server(bind(0), "embedded", meanwhile=lambda: None) as (url, _),
            temporary_settings({PREFECT_API_URL: url}),
        ):
            report(play(nights, Truth(imagenette / "val", scratch), scratch / "photos", options.image_size))


if __name__ == "__main__":
    main()
