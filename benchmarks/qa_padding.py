"""Updates of finetune/squad beside a plain PyTorch loop over the same windows, padded to their full size.

    python benchmarks/qa_padding.py SQUAD.json [OVERRIDE ...]

The batches are those of a real epoch, taken at even steps from its shortest to its longest. Each side has a
worker of its own, tuned alike, and they take turns batch by batch. The first update of each is not counted.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.cluster.pool import Workers
from trainshed.config.loading import load_config
from trainshed.engines.parallel_planning import plan_ranks
from trainshed.engines.pytorch.order import training_batches
from trainshed.qa.arrays import PreparedSplit
from trainshed.records import REPORT, Dataset
from trainshed.sources.fetch import fetch, open_source
from trainshed.sources.pretrained import fetch_pretrained
from trainshed.tasks.pinning import pinned

BATCHES = 9
ROUNDS = 3
OURS, PADDED = "grouped by length", "padded"


def grouped(dataset: Dataset, config: Any) -> Callable[[Any], object]:
    from trainshed.engines.pytorch.devices import survey
    from trainshed.engines.pytorch.learner import Learner
    from trainshed.qa.objective import Pointer

    devices = plan_ranks(config.finetune.parallel, [survey()], config.train.batch_size, "float32")
    learner = Learner(Pointer(dataset, pinned(config.model)), devices, config.train, seed=0, total_steps=1000)
    return lambda rows: learner.train(rows, step=100)


def padded(dataset: Dataset, config: Any) -> Callable[[Any], object]:
    import torch

    from trainshed.qa.objective import Pointer

    pointer, device = Pointer(dataset, pinned(config.model)), "cuda" if torch.cuda.is_available() else "cpu"
    model = pointer.build().to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), config.train.lr, fused=True)

    def update(rows: Any) -> float:
        batch = pointer.batch("train", rows).to(torch.device(device))
        missing = config.data.window - batch.inputs["input_ids"].shape[1]
        inputs = {name: torch.nn.functional.pad(each, (0, missing)) for name, each in batch.inputs.items()}
        loss = model(**inputs, start_positions=batch.targets[:, 0], end_positions=batch.targets[:, 1]).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return update


_updates: dict[str, Callable[[Any], object]] = {}


def time_an_update(side: str, rows: Any, dataset: Dataset, config: Any) -> float:
    if side not in _updates:
        _updates[side] = (grouped if side == OURS else padded)(dataset, config)
        _updates[side](rows)
    started = time.perf_counter()
    _updates[side](rows)
    return time.perf_counter() - started


def prepare(config: Any, scratch: Path, workers: Workers) -> Dataset:
    here, pretrained = {"entry": str(scratch)}, pinned(config.model).pretrained
    fetch_pretrained(pretrained)
    (scratch / REPORT).mkdir()
    files = open_source(fetch(config.data, scratch).model_copy(update=here), config.data)
    arguments = {"files": files, "data": config.data, "out": scratch, "pretrained": pretrained}
    return workers.any().call("trainshed.qa.prepare:prepare", **arguments).model_copy(update=here)


def main(source: str, *overrides: str) -> None:
    model = "model.pretrained=distilbert/distilbert-base-uncased"
    config: Any = load_config("finetune/squad", [f"data.source={source}", model, *overrides])
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sides = {
            side: stack.enter_context(closing(Workers(scratch / "worker.log"))) for side in (OURS, PADDED)
        }
        job = {"dataset": prepare(config, scratch, sides[OURS]), "config": config}
        lengths = PreparedSplit(scratch, "train").windows.lengths
        epoch = sorted(
            training_batches(lengths, config.train.batch_size, 0, 0), key=lambda rows: lengths[rows].max()
        )
        batches = [part[len(part) // 2] for part in np.array_split(np.array(epoch, object), BATCHES)]
        rounds = [dict.fromkeys(sides, 0.0) for _ in range(ROUNDS)]
        for seconds in rounds:
            for rows in batches:
                for side, workers in sides.items():
                    seconds[side] += workers.any().call(
                        "qa_padding:time_an_update", side=side, rows=rows, **job
                    )
        timed = lengths[np.concatenate(batches)]
        computed = sum(len(rows) * lengths[rows].max() for rows in epoch)
        print(f"A window has {lengths.mean():.0f} tokens on average, and a timed one {timed.mean():.0f}.")
        print(f"Padding is {1 - lengths.sum() / computed:.1%} of an epoch's tokens.")
    for side in sides:
        print(
            f"{side:20} {len(timed) / statistics.median(each[side] for each in rounds):.2f} windows a second"
        )
    ratios = sorted(each[PADDED] / each[OURS] for each in rounds)
    print(f"{statistics.median(ratios):.2f} times as many ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
