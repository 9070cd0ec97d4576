"""Writes an MLflow model that needs no trainshed."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import AnyType, Array

from trainshed.problems import Packaging
from trainshed.store.code import library_versions
from trainshed.store.digests import digest_of, file_digest

FORMAT = 1


def save_model_folder(
    packaging: Packaging, serving: dict[str, Any], description: Model, folder: Path
) -> None:
    sources = sorted(packaging.code.glob("*.py"))
    # Python imports a name once, so versions with different code need different names to load side by side.
    package = f"predictor_{digest_of({file.name: file_digest(file) for file in sources})[:16]}"
    versions = [library_versions(library) for library in ["mlflow", *packaging.libraries]]
    example = packaging.example
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        code = Path(scratch) / package
        code.mkdir()
        for file in sources:
            shutil.copyfile(file, code / file.name)
        mlflow.pyfunc.save_model(
            str(folder),
            mlflow_model=description,
            loader_module=f"{package}.predictor",
            code_paths=[str(code)],
            data_path=str(packaging.data),
            signature=signature_of(packaging),
            input_example=pd.DataFrame(example) if isinstance(example, dict) else example,
            model_config=serving or None,
            # Without a build's label, such as torch's +cpu, which PyPI does not have.
            pip_requirements=[
                f"{name}=={version.partition('+')[0]}"
                for found in versions
                for name, version in found.items()
            ],
            metadata={"trainshed_format": FORMAT, **packaging.metadata},
        )


def signature_of(packaging: Packaging) -> ModelSignature:
    return ModelSignature(_schema(packaging.inputs) if packaging.inputs else None, _schema(packaging.outputs))


def _schema(columns: dict[str, str]) -> Schema:
    return Schema([ColSpec(_type(kind), name) for name, kind in columns.items()])


def _type(kind: str) -> Any:
    if kind.endswith("[]"):
        return Array(DataType[kind.removesuffix("[]")])
    return AnyType() if kind == "any" else DataType[kind]
