"""Times one way of decoding all of a SQuAD file's answers: `span_decoding.py FILE MODEL ours|loop`.

The windows are real. The logits are seeded noise with a peak at some short span, since a model would take
minutes and neither side's work depends on their being right.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from baselines.span_loop import Window, best_answer
from trainshed.problems.qa.evaluate import Scorer
from trainshed.serving.qa import Floats, best_spans
from trainshed.serving.windows import Windower, Windows

LONGEST = 30
CHUNK_QUESTIONS = Scorer.batch_size  # As many as `evaluate` takes.


def made_up_logits(windows: Windows, random: np.random.Generator) -> Floats:
    logits = random.standard_normal((2, len(windows.ids)), np.float32)
    starts = windows.first_tokens + windows.lengths - random.integers(6, 26, len(windows.lengths))
    logits[0, starts] += 10
    logits[1, starts + random.integers(0, 5, len(starts))] += 10
    return logits


def as_lists(windows: Windows, logits: Floats) -> Iterator[list[Window]]:
    """Each question's windows, as the loop takes them."""
    offsets = [pair if pair[1] > pair[0] else None for pair in windows.offsets.tolist()]
    tokens = [
        slice(begin, begin + size) for begin, size in zip(windows.first_tokens, windows.lengths, strict=True)
    ]
    for first, count in zip(windows.first_windows, windows.counts, strict=True):
        yield [(logits[0, each], logits[1, each], offsets[each]) for each in tokens[first : first + count]]


def main(file: str, model: str, side: str) -> None:
    paragraphs = [
        each for article in json.loads(Path(file).read_bytes())["data"] for each in article["paragraphs"]
    ]
    pairs = [(asked["question"], each["context"]) for each in paragraphs for asked in each["qas"]]
    windower = Windower(AutoTokenizer.from_pretrained(model).backend_tokenizer, window=384, stride=128)
    random, seconds, answers = np.random.default_rng(0), 0.0, []
    for first in range(0, len(pairs), CHUNK_QUESTIONS):
        questions, contexts = map(list, zip(*pairs[first : first + CHUNK_QUESTIONS], strict=True))
        windows = windower.cut(questions, contexts)
        logits = made_up_logits(windows, random)
        listed = list(as_lists(windows, logits)) if side == "loop" else []
        started = time.perf_counter()
        if side == "loop":
            texts = [best_answer(*each, LONGEST) for each in zip(listed, contexts, strict=True)]
        else:
            spans = best_spans(windows, logits, LONGEST)
            ends = zip(contexts, spans.starts.tolist(), spans.ends.tolist(), strict=True)
            texts = [context[start:end] for context, start, end in ends]
        seconds += time.perf_counter() - started
        answers += texts
    print(json.dumps({"seconds": seconds, "answers": answers}))


if __name__ == "__main__":
    main(*sys.argv[1:])
