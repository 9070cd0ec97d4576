"""The `data` settings that every kind of problem has."""

import re
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from trainshed.data.formats.limits import Limits
from trainshed.data.locations import Location, normalize
from trainshed.errors import suggest
from trainshed.settings import Settings

DEFAULT_PROBLEM = "trainshed.images"

Role = Literal["source", "test_source", "labels"]
LocationText = Annotated[str, AfterValidator(normalize)]

# Only `download` reads these. Later tasks see the files' content, and not where it came from.
LOCATION_KEYS = {*get_args(Role), "sha256", "offline", "query"}
# These refuse data and never change it, so they are in no cache key.
LIMIT_KEYS = {"max_unpacked_gb", "max_files", "max_array_gb", "max_pixels"}


class DataSettings(Settings):
    """Where the data lies and how it is split. Each problem adds its own settings in a subclass."""

    reuses_earlier_results: ClassVar[bool] = False  # Whether the problem's `prepare` takes `earlier`.
    column_roles: ClassVar[tuple[str, ...]] = ()  # What `columns` can name.
    # A "module:function" of the files and these settings. It emits a `SourceNote`, and `--dry-run` calls it.
    layout_reader: ClassVar[str] = ""
    uses_checkpoint: ClassVar[bool] = False  # Whether `prepare` takes `pretrained`, as for its tokenizer.

    problem: str = DEFAULT_PROBLEM
    source: LocationText | Annotated[list[LocationText], Field(min_length=1)]
    test_source: LocationText | Annotated[list[LocationText], Field(min_length=1)] | None = None
    query: str | None = None
    sha256: str | None = None
    offline: bool = False
    columns: dict[str, str] = {}
    val_share: float = Field(0.1, ge=0, lt=1)
    test_share: float = Field(0.2, gt=0, lt=1)
    group_by: str | None = None
    train_limit: PositiveInt | None = None
    test_limit: PositiveInt | None = None
    max_unpacked_gb: PositiveFloat = Limits.max_unpacked_gb
    max_files: PositiveInt = Limits.max_files
    max_array_gb: PositiveFloat = Limits.max_array_gb

    @field_validator("sha256")
    @classmethod
    def _is_a_checksum(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(r"(sha256:)?[0-9a-fA-F]{64}", text):
            raise ValueError("should be 64 hexadecimal digits, as `sha256sum FILE` prints them")
        return text and text[-64:].lower()

    @field_validator("columns", mode="before")
    @classmethod
    def _names_known_roles(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        if unknown := [str(role) for role in given if role not in cls.column_roles]:
            advice = suggest(unknown[0], cls.column_roles, "data.columns.")
            raise ValueError(f"has no role {unknown[0]}. {advice}")
        return {role: column for role, column in given.items() if column is not None}

    @field_validator("group_by")
    @classmethod
    def _is_a_pattern(cls, text: str | None) -> str | None:
        try:
            re.compile(text or "")
        except re.error as error:
            raise ValueError(f"should be a regular expression ({error})") from error
        return text

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.test_share < 1 <= self.val_share + self.test_share:
            raise ValueError("data.val_share and data.test_share leave nothing to train on")
        if self.sha256 and len(self.locations()["source"]) > 1:
            raise ValueError("data.sha256 is for one file; in a list, end each URL with #sha256=CHECKSUM")
        kinds = {place.kind for place in self.locations()["source"]}
        if ("database" in kinds) != bool(self.query):
            raise ValueError("a database as data.source and data.query, its SQL, each need the other")
        if any(
            place.kind == "database"
            for role, places in self.locations().items()
            if role != "source"
            for place in places
        ):
            raise ValueError("only data.source can be a database. Let data.query give a column named split")
        if self.query and (self.sha256 or isinstance(self.source, list)):
            raise ValueError("with data.query, data.source is one database, and has no data.sha256")
        return self

    @property
    def limits(self) -> Limits:
        return Limits(self.max_unpacked_gb, self.max_files, self.max_array_gb)

    def locations(self) -> dict[Role, list[Location]]:
        """Return the parsed locations of each role that is set."""
        given = {role: getattr(self, role, None) for role in get_args(Role)}
        return {
            role: [
                Location.parse(
                    text,
                    f"data.{role}",
                    self.sha256 if role == "source" else None,
                    self.offline,
                    (self.query or "") if role == "source" else "",
                )
                for text in ([texts] if isinstance(texts, str) else texts)
            ]
            for role, texts in given.items()
            if texts
        }
