"""A registered model's folder, opened with no MLflow: workers do not import it, and choose the device."""

import importlib
import json
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from trainshed.store.atomic import read_json


class Served:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        description = yaml.safe_load((folder / "MLmodel").read_bytes())
        self.metadata: dict[str, Any] = description.get("metadata") or {}
        self.uuid: str = description.get("model_uuid", "")
        self._flavor: dict[str, Any] = description["flavors"].get("python_function", {})
        self._signature: dict[str, Any] = description.get("signature") or {}

    @property
    def problem(self) -> str | None:
        """None for a model that trainshed did not make."""
        return self.metadata["problem"] if "trainshed_format" in self.metadata else None

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """The columns or tensors of its signature."""
        return list(json.loads(self._signature.get("inputs") or "[]"))

    @cached_property
    def examples(self) -> set[str]:
        """The digests of those that it was trained or chosen on."""
        by_split = read_json(self.folder / self._flavor["data"] / "examples.json")
        return {*by_split["train"], *by_split["val"]}

    def load(self, **options: Any) -> Any:
        """Its own predictor, as `mlflow.pyfunc.load_model` would call it."""
        code = str(self.folder / (self._flavor.get("code") or "code"))
        sys.path.append(code)
        try:
            loader = importlib.import_module(self._flavor["loader_module"])
        finally:
            sys.path.remove(code)
        config = self._flavor.get("config", {}) | options
        data = self.folder / self._flavor.get("data", "")
        return loader._load_pyfunc(str(data), *([config] if config else []))
