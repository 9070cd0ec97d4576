"""How time and memory grow with ten times the images, jets or questions. Linux only.

    python benchmarks/scaling.py [images] [jets] [questions] [--size N]

Each size gets seeded data and a fresh home. `trainshed run` trains a tiny model on it for one epoch, and
`trainshed predict` then answers all of it.
"""

import argparse
import functools
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from watching import Watched, watched

GROWTH = 10
SHARED = ["train.epochs=1", "train.batch_size=256", "register.name=scaling"]
WORDS = [f"{first}{second}n" for first in "bdfgklmprstv" for second in ("a", "e", "i", "o", "u", "ai", "ou")]
COLOURS = ["red", "green", "blue", "yellow"]

Made = tuple[Path, list[str]]  # The data, and the recipe with its overrides.


def make_images(folder: Path, count: int) -> Made:
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / "images" / str(number % 3) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 200, (32, 32, 3), np.uint8)
        pixels[..., number % 3] += 50
        Image.fromarray(pixels).save(path, compress_level=1)
    return folder / "images", ["train/imagenette-mlp", "data.image_size=32", "model.hidden=[16]"]


def make_jets(folder: Path, count: int) -> Made:
    random, labels, shape = np.random.default_rng(0), np.arange(count) % 2, (count, 80)
    jets = np.empty((*shape, 4), np.float32)
    jets[..., 0] = random.uniform(1, 100, shape)
    jets[..., 1:3] = random.normal(1, 0.1 + 0.1 * labels[:, None, None], (*shape, 2))
    jets[..., 3] = random.choice([22, 211, -211, 321, 2212], shape)
    jets[np.arange(shape[1]) >= random.integers(10, shape[1], (count, 1))] = 0
    np.savez_compressed(folder / "jets.npz", X=jets, y=labels)
    return folder / "jets.npz", ["train/jets", "model.phi_sizes=[16,16]", "model.f_sizes=[16]"]


def make_questions(folder: Path, count: int) -> Made:
    """SQuAD's JSON, with four questions about each passage of about a hundred words."""
    random, paragraphs = np.random.default_rng(0), []
    for number in range(0, count, len(COLOURS)):
        things = random.choice(WORDS, len(COLOURS), replace=False)
        context, asked = "", []
        for thing, colour in zip(things, random.permutation(COLOURS), strict=True):
            context += f"{' '.join(random.choice(WORDS, random.integers(10, 30)))}. The {thing} is "
            answers = [{"text": colour, "answer_start": len(context)}]
            question = f"What colour is the {thing}?"
            asked.append({"id": f"{number + len(asked):024x}", "question": question, "answers": answers})
            context += f"{colour}. "
        paragraphs.append({"context": context, "qas": asked})
    (folder / "questions.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    _make_encoder(folder / "encoder")
    return folder / "questions.json", [
        *("finetune/qa", f"model.pretrained={folder / 'encoder'}", "model.dropout=0", "train.lr=0.01")
    ]


def _make_encoder(folder: Path) -> None:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    special, asking = (
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
        ["what", "colour", "is", "the", "?", "."],
    )
    vocabulary = {token: number for number, token in enumerate([*special, *asking, *COLOURS, *WORDS])}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(
        folder
    )
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)


KINDS: dict[str, tuple[Callable[[Path, int], Made], int]] = {
    "images": (make_images, 3_000),
    "jets": (make_jets, 10_000),
    "questions": (make_questions, 8_000),
}


def figures_of(command: str, run: Watched) -> dict[str, float]:
    return {
        f"{command}: seconds": run.seconds,
        f"{command}: MB of its process": run.own,
        f"{command}: MB of its worker": run.largest_worker,
    }


def measure(make: Callable[[Path, int], Made], count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source, recipe = make(folder, count)
        trainshed = functools.partial(watched, folder / "home", "-m", "trainshed", sample_seconds=0.02)
        run = trainshed("run", *recipe, f"data.source={source}", *SHARED, "--json")
        predict = trainshed("predict", "scaling/1", source)
    if (answered := sum("error" not in json.loads(row) for row in predict.output.splitlines())) < count:
        sys.exit(f"Only {answered:,} of {count:,} inputs were answered.")
    by_task = {f"{task['name']}: seconds": task["seconds"] for task in run.result["tasks"]}
    return by_task | figures_of("run", run) | figures_of("predict", predict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"by default all of: {', '.join(KINDS)}")
    parser.add_argument("--size", type=int, metavar="N", help="the smaller number of examples")
    options = parser.parse_args()
    if unknown := set(options.kinds) - KINDS.keys():
        parser.error(f"there is no kind {', '.join(unknown)}")
    for kind in options.kinds or KINDS:
        make, usual = KINDS[kind]
        size = options.size or usual
        few, many = measure(make, size), measure(make, GROWTH * size)
        print(f"{kind:28}{size:10,}{GROWTH * size:10,}{'ratio':>8}")
        for name in few:
            ratio = f"{many[name] / few[name]:8.2f}" if few[name] else ""
            print(f"  {name:26}{few[name]:10.1f}{many[name]:10.1f}{ratio}", flush=True)


if __name__ == "__main__":
    main()
