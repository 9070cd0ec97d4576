"""Where the pictures that a model draws are saved, and the rows that list them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trainshed.errors import InputError
from trainshed.store.atomic import replacing

LISTS = (".jsonl", ".json", ".csv", ".tsv")
OTHER_FORMATS = (".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".npy", ".npz", ".zip", ".pdf")


@dataclass(frozen=True)
class Gallery:
    folder: Path
    only_file: str | None = None
    listing: Path | None = None  # None for standard output.

    @classmethod
    def at(cls, output: Path) -> Self:
        """`--output` is a folder, one PNG file, or a list that gets a folder of its name beside it."""
        ending = "" if output.is_dir() else output.suffix.lower()
        if ending in OTHER_FORMATS:
            raise InputError(
                f"Pictures are saved as PNG. Give --output a folder, or {output.with_suffix('.png')}."
            )
        if ending == ".png":
            return cls(output.parent, only_file=output.name)
        return cls(output.with_suffix(""), listing=output) if ending in LISTS else cls(output)

    def check(self, pictures: int) -> None:
        if self.only_file and pictures > 1:
            raise InputError(
                f"--output {self.folder / self.only_file} holds one picture, and {pictures:,} are asked for. "
                "Name a folder."
            )
        nearest = next(each for each in (self.folder, *self.folder.parents) if os.path.lexists(each))
        if not nearest.is_dir():
            raise InputError(f"The pictures cannot be saved in {self.folder}: {nearest} is not a folder.")

    def save(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for row in rows:
            name = row.pop("file", None)
            if "image" in row:
                path = self.folder / (self.only_file or name)
                with replacing(path) as file:
                    file.write(row["image"])
                row["file"] = str(path)
        return rows
