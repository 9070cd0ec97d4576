"""The data sets that `bench.py` runs on, unpacked."""

import functools
import json
import random
from pathlib import Path
from typing import Any

from trainshed.config.loading import load_config
from trainshed.data.sources.fetch import fetch, open_source
from trainshed.errors import InputError


class RealData:
    """From a folder of copies, or else from the recipes' own addresses."""

    def __init__(self, copies: Path | None, scratch: Path) -> None:
        self.copies, self.scratch = copies, scratch

    @functools.cached_property
    def imagenette(self) -> Path:
        """The folder that holds train/ and val/."""
        return next(self._fetch("train/imagenette", "imagenette2-160.tgz").glob("*/train")).parent

    @functools.cached_property
    def jets(self) -> Path:
        return next(self._fetch("train/jets", "*jets*.npz").iterdir())

    @functools.cached_property
    def squad_dev(self) -> Path:
        return next(self._squad.glob("dev-*"))

    def copy_of(self, pattern: str) -> Path:
        """A file that no recipe has an address for."""
        assert self.copies
        return Path(self._copy(self.copies, pattern))

    def some_questions(self, count: int) -> Path:
        """A file with the same sample of SQuAD's training questions each time."""
        articles = json.loads(next(self._squad.glob("train-*")).read_bytes())["data"]
        paragraphs: list[Any] = [
            {"context": paragraph["context"], "qas": [asked]}
            for article in articles
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
        file = self.scratch / f"{count}-questions.json"
        file.write_text(
            json.dumps({"data": [{"paragraphs": random.Random(count).sample(paragraphs, count)}]})
        )
        return file

    @functools.cached_property
    def _squad(self) -> Path:
        return self._fetch("finetune/squad", "train-v1.1*.json", "dev-v1.1.json")

    def _fetch(self, recipe: str, *patterns: str) -> Path:
        data = load_config(recipe).data
        if self.copies:
            data = data.model_copy(update={"source": [self._copy(self.copies, each) for each in patterns]})
        (folder := self.scratch / "data" / recipe).mkdir(parents=True)
        return open_source(fetch(data, folder).model_copy(update={"entry": str(folder)}), data)["source"].root

    @staticmethod
    def _copy(folder: Path, pattern: str) -> str:
        if found := sorted(folder.rglob(pattern)):
            return str(found[0].resolve())
        raise InputError(f"There is no {pattern} in {folder}. Add it there.")
