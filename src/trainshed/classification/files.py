"""The files that every prepared data set of classes has, beside its examples."""

from pathlib import Path
from typing import Any

from trainshed.records import Dataset, Split
from trainshed.store.atomic import read_json

READER_FILE = "reader.json"


def index_file(folder: Path, split: Split) -> Path:
    return folder / f"{split}.json"


def reader_settings(dataset: Dataset) -> dict[str, Any]:
    return read_json(dataset.folder / READER_FILE)
