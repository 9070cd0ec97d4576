"""Runs trainshed and the scripts that it replaces in turn, on the same data, and prints their ratios."""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from comparisons import OURS, SMALL_BERT, Round
from real_data import RealData
from speed_comparisons import FIRST_NIGHT, PLAIN_TORCH, RELEASE, SpeedBench
from trainshed.errors import InputError, RunError


@dataclass(frozen=True)
class Line:
    work: str
    baseline: str
    side: str = OURS


TREES = ("scikit-learn", "AutoGluon")
# By the name of the method of `SpeedBench` that measures them.
LINES = {
    "mlp": [Line("an epoch of train/imagenette-mlp", baseline) for baseline in ("decoding", "caching")],
    "jets": [Line("an epoch of train/jets", "padded")],
    "search": [Line("search/pfn, 4 trials of 10 epochs", "processes")],
    "qa": [Line("an epoch of QA training", "padded"), Line("an epoch of QA training", "grouped")],
    "spans": [Line("span decoding", "loop")],
    "rerun": [Line("prepare after 1% more images", "first")],
    "imagenette": [Line("train/imagenette", RELEASE)],
    "startup": [Line("train/digits in a new home", RELEASE)],
    "night": [Line("train/images on Imagenette, a night with 1% more photos", FIRST_NIGHT)],
    "night4000": [Line("the same on 4,000 photos", FIRST_NIGHT)],
    "embed": [Line("embedding 1,000 photos with ResNet-18", PLAIN_TORCH)],
    "export": [Line("the first answer of an exported ResNet-18", "registered")],
    "cached": [
        Line("a cached train/imagenette", "empty flow"),
        Line("its --dry-run", "empty flow", "dry run"),
    ],
    "adult": [Line("train/table on Adult", baseline) for baseline in TREES],
    "california": [Line("train/table on California housing", baseline) for baseline in TREES],
    "banking": [Line("train/text on Banking77", "probe")],
    "bike": [Line("a year of monthly retraining on bike-dc", baseline) for baseline in ("once", "monthly")],
    "memory": [Line("train/table on Adult at ten times the rows", "500 rows")],
}
NEED_COPIES = ("adult", "california", "banking", "bike", "memory")


def describe(line: Line, rounds: list[Round]) -> str:
    def figures(name: str) -> str:
        sides = [each[name] for each in rounds]
        seconds = statistics.median(side.seconds for side in sides)
        memory = f"{max(side.megabytes for side in sides):,.0f} MB"
        scores = "; ".join(dict.fromkeys(side.score for side in sides))
        return ", ".join(filter(None, [f"{seconds:.3g} s", memory, scores]))

    ratios = sorted(each[line.baseline].seconds / each[line.side].seconds for each in rounds)
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f} in {len(ratios)} round(s)"
    return (
        f"{line.work}: {statistics.median(ratios):.2f} times as fast ({spread})\n"
        f"  {OURS}: {figures(line.side)}\n  {line.baseline}: {figures(line.baseline)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(LINES)}")
    parser.add_argument("--data", type=Path, metavar="DIR", help="copies of the data; default: download it")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--qa-model", default=SMALL_BERT, metavar="ID", help=f"default: {SMALL_BERT}")
    parser.add_argument("--questions", type=int, default=1200, metavar="N", help="to train on; default: 1200")
    parser.add_argument("--autogluon", type=Path, metavar="PYTHON", help="one that has AutoGluon, to compare")
    options = parser.parse_args()
    if unknown := set(options.names) - LINES.keys():
        parser.error(f"there is no comparison {', '.join(sorted(unknown))}; choose from {', '.join(LINES)}")
    if min(options.rounds, options.questions) < 1:
        parser.error("--rounds and --questions should be 1 or more")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["TRAINSHED_HOME"] = str(scratch / "home")  # Fetching the data leaves the user's alone.
        bench = SpeedBench(RealData(options.data, scratch), scratch, options.qa_model, options.questions)
        bench.autogluon = options.autogluon and options.autogluon.absolute()
        for name in options.names or LINES:
            if name in NEED_COPIES and not options.data:
                print(f"{name}: skipped, since its data has to be given with --data")
                continue
            rounds = []
            for each in itertools.islice(getattr(bench, name)(), options.rounds):
                rounds.append(each)
                # A round may take a quarter of an hour, so an interrupted row should leave its figures.
                print(f"{name}, round {len(rounds)}: {each}", file=sys.stderr)
            for line in LINES[name]:
                if line.baseline in rounds[0]:
                    print(describe(line, rounds), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (InputError, RunError) as error:
        sys.exit(f"error: {error}")
