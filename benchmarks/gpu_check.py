"""Checks the PyTorch engine on one GPU: half precision against the CPU, resuming, and speed beside Trainer.

    python benchmarks/gpu_check.py          # the first GPU
    python benchmarks/gpu_check.py --cpu    # a tiny model on the CPU, which only shows that this script works

It runs from a clone with only torch, transformers and pydantic, and downloads nothing: the models start from
random weights and the data is made up. The exit status is 1 if a check fails. Speed is only reported.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils import parameters_to_vector
from torch.nn.utils.rnn import pad_sequence

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from trainshed.engines.settings import TrainSettings
from trainshed.engines.torch.loop import Trained, train_model
from trainshed.engines.torch.objective import Batch
from trainshed.events import Event, Metrics, Progress, listening
from trainshed.records import PYTORCH, Devices, Machine
from trainshed.serving.torch_gpus import find_gpus

BATCH_SIZE = 12
FINE_TUNING: dict[str, Any] = {
    "epochs": 2,
    "batch_size": BATCH_SIZE,
    "lr": 5e-4,
    "schedule": "linear",
    "patience": None,
    "max_grad_norm": 1.0,
    "checkpoint_seconds": 600,
}
START, END = 1, 2  # The tokens that mark an answer. 0 is padding.
# Relative to the CPU's update in float32.
MAX_UPDATE_ERROR = {"float32": 1e-4, "mixed_bfloat16": 5e-2, "mixed_float16": 1e-2}
MAX_LOSS_ERROR = 0.1  # Relative to how far the loss falls on the CPU.


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    vocabulary: int
    window: int
    batches: int


BERT_BASE, SMALL, TINY = Size(12, 768, 30_522, 384, 50), Size(4, 256, 1000, 128, 20), Size(1, 64, 50, 16, 6)


class MarkedSpans:
    """The engine's `Objective`: point at two marker tokens among random ones."""

    metrics = ("loss",)

    def __init__(self, size: Size, dropout: float) -> None:
        self.config = transformers.BertConfig(
            vocab_size=size.vocabulary,
            hidden_size=size.width,
            intermediate_size=4 * size.width,
            num_hidden_layers=size.layers,
            num_attention_heads=size.width // 64,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
        )
        random = np.random.default_rng(0)
        # As in SQuAD, most windows are well short of the longest.
        lengths = random.triangular(size.window / 4, size.window / 3, size.window, size.batches * BATCH_SIZE)
        self.lengths = {"train": lengths.astype(int), "val": np.zeros(0, int)}
        self.sizes = {split: len(lengths) for split, lengths in self.lengths.items()}
        self.windows, self.targets = [], []
        for length in self.lengths["train"]:
            tokens, span = random.integers(END + 1, size.vocabulary, length), random.permutation(length)[:2]
            tokens[span] = START, END
            self.windows.append(torch.from_numpy(tokens))
            self.targets.append(torch.from_numpy(span))

    def build(self) -> Any:
        torch.manual_seed(0)
        return transformers.BertForQuestionAnswering(self.config)

    def batch(self, split: str, rows: Any, epoch: int | None = None) -> Batch:
        ids = pad_sequence([self.windows[row] for row in rows], batch_first=True)
        inputs = {"input_ids": ids, "attention_mask": (ids > 0).long()}
        return Batch(inputs, torch.stack([self.targets[row] for row in rows]))

    def measure(self, output: Any, batch: Batch) -> dict[str, torch.Tensor]:
        logits = torch.stack([output.start_logits, output.end_logits], dim=-1).float()
        is_padding = batch.inputs["attention_mask"][..., None] == 0
        losses = cross_entropy(logits.masked_fill(is_padding, -torch.inf), batch.targets, reduction="none")
        return {"loss": losses.mean(dim=1)}


class Interrupted(Exception):
    pass


def train(
    task: MarkedSpans, on_gpu: bool, precision: str, checkpoints: Path | None = None, **settings: Any
) -> Trained:
    devices = Devices(
        strategy=PYTORCH,
        kind="GPU" if on_gpu else "CPU",
        replicas=1,
        simulated=False,
        simulated_memory_mb=0,
        precision=precision,
        batch_per_replica=None,
        gpus=(0,) if on_gpu else (),
        all_reduce=None,
        hosts=(),
        timeout_seconds=60,
        machines=(Machine((), "here", ""),),
    )
    chosen = TrainSettings(**FINE_TUNING | settings)
    visible = os.environ["CUDA_VISIBLE_DEVICES"]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            trained = train_model(task, devices, chosen, 0, checkpoints or Path(scratch))
    finally:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible  # A job on the CPU hides the GPUs from its process.
    assert trained
    return trained


def relative_error(task: MarkedSpans, trained: Trained, reference: Trained) -> float:
    """Return the distance between two models, as a fraction of how far the reference has moved."""
    start, ours, theirs = (
        parameters_to_vector(model.parameters()).detach().double()
        for model in (task.build(), trained.model, reference.model)
    )
    return float((ours - theirs).norm() / (theirs - start).norm())


def check_precisions(size: Size, on_gpu: bool, precisions: list[str]) -> Iterator[tuple[str, float, float]]:
    """Yield each check's name, error and limit."""
    task = MarkedSpans(size, dropout=0)
    # One step of plain SGD is the gradient. Adam would blow up the rounding in its smallest parts.
    one_step = {"optimizer": "sgd", "lr": 1, "epochs": 1, "batch_size": len(task.windows)}
    one_step |= {"micro_batch_size": BATCH_SIZE, "max_grad_norm": None}
    stepped, losses = (
        train(task, False, "float32", **one_step),
        train(task, False, "float32").curves["train_loss"],
    )
    fall = float(np.log(task.lengths["train"]).mean()) - losses[-1]  # From the loss of a guess.
    for precision in precisions:
        error = relative_error(task, train(task, on_gpu, precision, **one_step), stepped)
        yield f"{precision}: one update, against the CPU", error, MAX_UPDATE_ERROR[precision]
        gap = np.abs(np.subtract(train(task, on_gpu, precision).curves["train_loss"], losses)).max()
        yield f"{precision}: the loss of two epochs, against the CPU", gap / max(fall, 1e-9), MAX_LOSS_ERROR


def check_resuming(size: Size, on_gpu: bool, precisions: list[str]) -> Iterator[tuple[str, float, float]]:
    """Yield each check's name, error and limit. Dropout is on, so the random state must come back too."""
    task, stop_at = MarkedSpans(size, dropout=0.1), size.batches // 2

    def interrupt(event: Event) -> None:
        if isinstance(event, Progress) and event.done == stop_at:
            raise Interrupted

    for precision in precisions:
        run = partial(train, task, on_gpu, precision, lr=5e-5)  # A low rate keeps rounding from growing.
        unbroken = run()
        # A GPU adds in no fixed order, so two unbroken runs differ too.
        noise = relative_error(task, run(), unbroken)
        limit = max(5 * noise, MAX_UPDATE_ERROR[precision])
        yield f"{precision}: a second unbroken run, against the first", noise, 0.1
        with tempfile.TemporaryDirectory() as folder:
            with suppress(Interrupted), listening(interrupt):
                run(Path(folder), checkpoint_seconds=0)
            resumed = run(Path(folder))
        error = relative_error(task, resumed, unbroken) if resumed.resumed_from_step == stop_at else np.inf
        yield f"{precision}: resumed from step {stop_at}, against unbroken", error, limit
        error = relative_error(task, run(recompute=True), unbroken)
        yield f"{precision}: with recomputed layers, against unbroken", error, limit


def time_trainer(task: MarkedSpans, device: torch.device, precision: str, padded_to: int | None) -> float:
    """Return the seconds of Trainer's second epoch, with windows padded alike or else grouped by length."""
    ends = []

    class Stopwatch(transformers.TrainerCallback):
        def on_epoch_end(self, *_: Any, **__: Any) -> None:
            if device.type != "cpu":
                torch.accelerator.synchronize()
            ends.append(time.monotonic())

    def collate(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        batch = task.batch("train", [example["row"] for example in examples])
        extra = padded_to - batch.inputs["input_ids"].shape[1] if padded_to else 0
        inputs = {name: pad(tensor, (0, extra)) for name, tensor in batch.inputs.items()}
        return inputs | {"start_positions": batch.targets[:, 0], "end_positions": batch.targets[:, 1]}

    examples = [{"input_ids": window, "row": row} for row, window in enumerate(task.windows)]
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            num_train_epochs=2,
            per_device_train_batch_size=BATCH_SIZE,
            learning_rate=3e-5,
            bf16=precision == "mixed_bfloat16",
            fp16=precision == "mixed_float16",
            use_cpu=device.type == "cpu",
            train_sampling_strategy="random" if padded_to else "group_by_length",
            remove_unused_columns=False,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(task.build(), arguments, collate, examples, callbacks=[Stopwatch()])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return ends[1] - ends[0]


def report_speed(size: Size, device: torch.device, precision: str) -> None:
    task = MarkedSpans(size, dropout=0.1)
    events: list[Event] = []
    with listening(events.append):
        train(task, device.type != "cpu", precision, lr=3e-5)
    metrics = [event.values for event in events if isinstance(event, Metrics)]
    seconds = [values["epoch_seconds"] for values in metrics if "epoch_seconds" in values][-1]
    print(f"\nThe second epoch of {size.layers} layer(s) of width {size.width}, in {precision}:")
    print(f"  trainshed: {len(task.windows) / seconds:,.0f} windows a second")
    if not importlib.util.find_spec("accelerate"):
        print("  Trainer: not timed, because it needs `pip install accelerate`")
        return
    for name, padded_to in (("grouping by length", None), (f"padding to {size.window}", size.window)):
        theirs = time_trainer(task, device, precision, padded_to)
        rate = len(task.windows) / theirs
        print(f"  Trainer, {name}: {rate:,.0f} a second; trainshed is {theirs / seconds:.2f} times as fast")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", action="store_true", help="use a tiny model, and the CPU in place of a GPU")
    on_gpu = not parser.parse_args().cpu
    # Trainer would spread over all the GPUs that it sees.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    os.environ["CUDA_VISIBLE_DEVICES"] = first if on_gpu else ""
    usable, cause = find_gpus() if on_gpu else ([torch.device("cpu")], "")
    if not usable:
        parser.error(f"PyTorch {torch.__version__} can use no GPU. {cause}")
    device, precisions, quickest = usable[0], list(MAX_UPDATE_ERROR), "float32"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"{name}, torch {torch.__version__}, transformers {transformers.__version__}")
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        quickest = "mixed_bfloat16" if has_bfloat16 else "mixed_float16"
        if not has_bfloat16:
            precisions.remove("mixed_bfloat16")
            print("This GPU has no bfloat16, so that is not checked.")
    failures = 0
    for checks in (check_precisions, check_resuming):
        for check, error, limit in checks(SMALL if on_gpu else TINY, on_gpu, precisions):
            passed = error <= limit  # NaN fails.
            failures += not passed
            print(f"{'ok' if passed else 'FAILED':6} {check}: {error:.1e} (limit {limit:.1e})", flush=True)
    report_speed(BERT_BASE if on_gpu else TINY, device, quickest)
    print(f"\n{failures} check(s) failed." if failures else "\nAll checks passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
