"""What goes into a registered generator."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trainshed.cache.atomic import read_json
from trainshed.data.formats.labels import LABELS, cell_text, plain_label
from trainshed.data.formats.names import Columns
from trainshed.data.formats.tables import Row, is_table, read_items
from trainshed.data.images.layout import IMAGE_SUFFIXES
from trainshed.data.locations import with_home
from trainshed.errors import InputError, list_some, nearest
from trainshed.problems.interface import SERVING, Inputs, Item, Packaging, Request, unreadable
from trainshed.records import SERVED, Model
from trainshed.serving.noise import SEEDS

IMAGES_AT_ONCE = 32
MOST_IMAGES = 1_000_000
LONGEST_STEM = 50  # Characters, of up to four bytes each.
DRAWN = ("label", "seed", "file")
ASKED = Columns({"label": LABELS, "seed": ["seeds"]}, required=["label"])


def package(model: Model) -> Packaging:
    classes = read_json(model.folder / SERVED / "model.json")["classes"]
    return Packaging(
        loader=SERVING / "generation.py",
        data=model.folder / SERVED,
        inputs={"label": "any", "seed": "long"},  # So that the class "7" may be asked for as 7.
        outputs={"image": "binary"},
        example={"label": classes[:1], "seed": [0]},
        libraries=["numpy", "pandas", "PIL", "tensorflow"],
        metadata={"draws": classes},
    )


@dataclass(frozen=True, slots=True)
class SampleRequest:
    label: str
    seed: int | None = None


def predict(request: Request) -> Inputs:
    classes: list[str] = request.metadata["draws"]
    first, count = int(request.typed.get("seed", 0)), int(request.typed.get("count", 1))
    wishes = _wishes(request.typed.get("input"), classes)
    if (total := len(wishes) * count) > MOST_IMAGES:
        raise InputError(f"That is {total:,} images, and one command draws at most {MOST_IMAGES:,}.")
    if first + count - 1 not in SEEDS:
        raise InputError(f"--seed {first} is too large: the last seed can be {SEEDS[-1]}.")
    return Inputs(_items(wishes, first, count, _stems(classes)), total, IMAGES_AT_ONCE, DRAWN)


def _items(
    wishes: list[SampleRequest | InputError], first: int, count: int, stems: dict[str, str]
) -> Iterator[Item]:
    """A class that is asked for again goes on to the next seeds, so that its images differ."""
    taken: Counter[str] = Counter()
    for wish in wishes:
        if isinstance(wish, InputError):
            yield from [unreadable({}, wish)] * count
            continue
        start = first + taken[wish.label] if wish.seed is None else wish.seed
        taken[wish.label] += count * (wish.seed is None)
        for seed in range(start, start + count):
            asked = {"label": wish.label, "seed": seed}
            yield Item(asked | {"file": f"{stems[wish.label]}-{seed}.png"}, asked.copy)


def _wishes(given: str | None, classes: list[str]) -> list[SampleRequest | InputError]:
    if given is None:
        return list(map(SampleRequest, classes))
    spelled = {unicodedata.normalize("NFC", name): name for name in classes}
    typed = unicodedata.normalize("NFC", given)
    labels = [typed] if typed in spelled else [each.strip() for each in typed.split(",") if each.strip()]
    # Classes come first: beside the training data, each is also the name of a folder.
    if not (unknown := [label for label in labels or [typed] if label not in spelled]):
        return [SampleRequest(spelled[label]) for label in labels]
    path = with_home(given)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"This model draws images, and reads none. Give it labels. {_offer('', classes)}")
    if os.path.isfile(path):  # noqa: PTH113 - pathlib's raises on a long list of labels
        return _listed(path, spelled)
    if is_table(path.name):
        raise InputError(f"There is no file {path}.")
    raise InputError(
        f"{unknown[0]!r:.200} is neither a class nor a table of labels. {_offer(unknown[0], classes)}"
    )


def _listed(table: Path, spelled: dict[str, str]) -> list[SampleRequest | InputError]:
    wishes: list[SampleRequest | InputError] = []
    for row in read_items(table, table.name, ASKED):
        try:
            wishes.append(_wish(row, spelled))
        except InputError as error:
            wishes.append(error.with_traceback(None))
    if not wishes:
        raise InputError(f"{table} has no rows.")
    return wishes


def _wish(row: Row, spelled: dict[str, str]) -> SampleRequest:
    cells = ASKED.pick(row.value, row.where) if isinstance(row.value, dict) else {"label": row.value}
    label, seed = (plain_label(cell_text(cells.get(name), name, row.where)) for name in ("label", "seed"))
    if "label" not in cells:
        raise ASKED.missing("label", row.value, row.where)
    if not label:
        raise InputError(row.fault or f"{row.where} has no label.")
    if label not in spelled:
        raise InputError(f"{row.where}: {label!r:.80} is not a class. {_offer(label, list(spelled))}")
    if seed and not (re.fullmatch(r"\d{1,10}", seed) and int(seed) in SEEDS):
        raise InputError(f"{row.where}: the seed {seed:.40} should be a whole number from 0 to {SEEDS[-1]}.")
    return SampleRequest(spelled[label], int(seed) if seed else None)


def _offer(wrong: str, classes: list[str]) -> str:
    meant = nearest(wrong[:200], classes)
    return f"Did you mean {meant}?" if meant else f"The classes are {list_some(classes, 12)}."


def _stems(classes: list[str]) -> dict[str, str]:
    """Names that any file system takes and tells apart. A changed one ends in its class's place."""
    alike = Counter(unicodedata.normalize("NFC", name).casefold() for name in classes)
    stems = {}
    for place, name in enumerate(classes):
        safe = re.sub(r"^[.-]|[^\w.-]", "_", name)[:LONGEST_STEM]
        is_kept = safe == name and alike[unicodedata.normalize("NFC", name).casefold()] == 1
        stems[name] = name if is_kept else f"{safe}~{place}"
    return stems
