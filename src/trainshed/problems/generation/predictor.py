"""Packages a generator for the registry, and reads the labels and seeds for `trainshed predict`."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.cache.atomic import read_json
from trainshed.data.formats.label_columns import LABEL_NAMES, cell_text, normalize_label
from trainshed.data.formats.names import Columns
from trainshed.data.formats.tables import Row, is_table, read_items
from trainshed.data.images.layout import IMAGE_SUFFIXES
from trainshed.data.locations import expand_home
from trainshed.errors import InputError, list_some, nearest
from trainshed.problems.interface import Inputs, Item, Request, Signature, unreadable_item
from trainshed.serving.noise import SEEDS

if TYPE_CHECKING:  # Hooks are found by reading this file, and `load` is imported only on workers.
    from trainshed.serving.generation import load as load

BATCH_SIZE = 32
MAX_IMAGES = 1_000_000
MAX_STEM_CHARS = 50  # A character takes up to four bytes of a file's name.
OUTPUT_FIELDS = ("label", "seed", "file")
COLUMNS = Columns({"label": LABEL_NAMES, "seed": ["seeds"]}, required=["label"])


@dataclass(frozen=True, slots=True)
class SampleRequest:
    label: str
    seed: int | None = None


def signature(model_dir: Path) -> Signature:
    classes = read_json(model_dir / "model.json")["classes"]
    return Signature(
        inputs={"label": "any", "seed": "long"},  # So that the class "7" may be given as 7.
        outputs={"image": "binary"},
        example={"label": classes[:1], "seed": [0]},
        metadata={"draws": classes},
    )


def read_inputs(request: Request) -> Inputs:
    """Return an item for each image to generate: `--count` of them for each label."""
    classes: list[str] = request.metadata["draws"]
    first_seed, count = int(request.options.get("seed", 0)), int(request.options.get("count", 1))
    samples = _parse_requests(request.options.get("input"), classes)
    if (total := len(samples) * count) > MAX_IMAGES:
        raise InputError(f"That is {total:,} images, and one command generates at most {MAX_IMAGES:,}.")
    if first_seed + count - 1 not in SEEDS:
        raise InputError(f"--seed {first_seed} is too large: the last seed can be {SEEDS[-1]}.")
    return Inputs(_items(samples, first_seed, count, _file_stems(classes)), total, BATCH_SIZE, OUTPUT_FIELDS)


def _parse_requests(given: str | None, classes: list[str]) -> list[SampleRequest | InputError]:
    """Read the input as labels separated by commas, or as a table of labels. None means every class."""
    if given is None:
        return list(map(SampleRequest, classes))
    by_nfc = {unicodedata.normalize("NFC", name): name for name in classes}
    text = unicodedata.normalize("NFC", given)
    labels = [text] if text in by_nfc else [each.strip() for each in text.split(",") if each.strip()]
    # Classes come first: beside the training data, each is also the name of a folder.
    if not (unknown := [label for label in labels or [text] if label not in by_nfc]):
        return [SampleRequest(by_nfc[label]) for label in labels]
    path = expand_home(given)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(
            f"This model generates images, and reads none. Give it labels. {_suggest('', classes)}"
        )
    if os.path.isfile(path):  # noqa: PTH113 - pathlib's raises on a long list of labels
        return _read_table(path, by_nfc)
    if is_table(path.name):
        raise InputError(f"There is no file {path}.")
    raise InputError(
        f"{unknown[0]!r:.200} is neither a class nor a table of labels. {_suggest(unknown[0], classes)}"
    )


def _read_table(table: Path, by_nfc: dict[str, str]) -> list[SampleRequest | InputError]:
    samples: list[SampleRequest | InputError] = []
    for row in read_items(table, table.name, COLUMNS):
        try:
            samples.append(_parse_row(row, by_nfc))
        except InputError as error:
            samples.append(error.with_traceback(None))
    if not samples:
        raise InputError(f"{table} has no rows.")
    return samples


def _parse_row(row: Row, by_nfc: dict[str, str]) -> SampleRequest:
    cells = COLUMNS.pick(row.value, row.where) if isinstance(row.value, dict) else {"label": row.value}
    label, seed = (normalize_label(cell_text(cells.get(name), name, row.where)) for name in ("label", "seed"))
    if "label" not in cells:
        raise COLUMNS.missing("label", row.value, row.where)
    if not label:
        raise InputError(row.fault or f"{row.where} has no label.")
    if label not in by_nfc:
        raise InputError(f"{row.where}: {label!r:.80} is not a class. {_suggest(label, list(by_nfc))}")
    if seed and not (re.fullmatch(r"\d{1,10}", seed) and int(seed) in SEEDS):
        raise InputError(f"{row.where}: the seed {seed:.40} should be a whole number from 0 to {SEEDS[-1]}.")
    return SampleRequest(by_nfc[label], int(seed) if seed else None)


def _items(
    samples: list[SampleRequest | InputError], first_seed: int, count: int, stems: dict[str, str]
) -> Iterator[Item]:
    """Yield the items. A class that is requested again goes on to the next seeds, so its images differ."""
    taken: Counter[str] = Counter()
    for sample in samples:
        if isinstance(sample, InputError):
            yield from [unreadable_item({}, sample)] * count
            continue
        if (start := sample.seed) is None:
            start = first_seed + taken[sample.label]
            taken[sample.label] += count
        for seed in range(start, start + count):
            row = {"label": sample.label, "seed": seed}
            yield Item(row | {"file": f"{stems[sample.label]}-{seed}.png"}, row.copy)


def _suggest(wrong: str, classes: list[str]) -> str:
    meant = nearest(wrong[:200], classes)
    return f"Did you mean {meant}?" if meant else f"The classes are {list_some(classes, 12)}."


def _file_stems(classes: list[str]) -> dict[str, str]:
    """Return a safe, distinct file name for each class. One that had to change ends in the class's index."""
    alike = Counter(unicodedata.normalize("NFC", name).casefold() for name in classes)
    stems = {}
    for index, name in enumerate(classes):
        safe = re.sub(r"^[.-]|[^\w.-]", "_", name)[:MAX_STEM_CHARS]
        is_kept = safe == name and alike[unicodedata.normalize("NFC", name).casefold()] == 1
        stems[name] = name if is_kept else f"{safe}~{index}"
    return stems
