"""The `data` settings of a set of images."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt, field_validator

from trainshed.data.formats.tables import SUFFIXES
from trainshed.data.locations import Location
from trainshed.data.settings import DataSettings, LocationText, Role
from trainshed.serving.image_reader import MAX_PIXELS

TABLES = (*SUFFIXES, ".txt")


class Data(DataSettings):
    reuses_earlier_results = True
    column_roles = ("path", "label", "split")
    layout_reader = "trainshed.data.images.layout:find_examples"

    labels: LocationText | None = None
    image_size: int = Field(128, ge=1, le=2048)
    channels: Literal[1, 3] = 3
    resize: Literal["crop", "stretch"] = "crop"
    max_unreadable_share: float = Field(0.05, ge=0, le=1)
    max_pixels: PositiveInt = MAX_PIXELS
    class_titles: dict[str, str] = {}

    @field_validator("source", "test_source", "labels")
    @classmethod
    def _is_not_from_numbers(cls, given: object) -> object:
        if isinstance(given, str) and given.lower().endswith(".numbers"):
            raise ValueError("is a file of Apple's Numbers; export it to Excel or as CSV, and give that file")
        return given

    @field_validator("labels")
    @classmethod
    def _is_no_folder(cls, given: str | None) -> str | None:
        if given and Path(given).is_dir():
            raise ValueError("is a folder; give a CSV file with the columns path and label")
        return given

    def locations(self) -> dict[Role, list[Location]]:
        """Return the locations, and mark a lone local table as standing for the files that it names."""
        roles = super().locations()
        for role, (first, *others) in roles.items():
            is_table = first.kind == "path" and first.text.lower().endswith(TABLES) and not first.is_folder
            if is_table and not others and role != "labels":
                roles[role] = [replace(first, names_files=True)]
        return roles
