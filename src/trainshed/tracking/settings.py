"""The `register` and `hub` settings."""

import re
from typing import Literal

from pydantic import field_validator

from trainshed.settings import Settings


class RegisterSettings(Settings):
    name: str
    policy: Literal["better", "not_worse", "manual"] = "better"

    @field_validator("name")
    @classmethod
    def _fits_in_a_model_uri(cls, name: str) -> str:
        if not re.fullmatch(r"\w([\w .-]{0,198}\w)?", name):
            raise ValueError("should be letters, digits and _, with spaces, dots or dashes between them")
        return name


class HubSettings(Settings):
    """The token is no setting, since settings are logged."""

    repo: str | None = None
    private: bool = True

    @field_validator("repo")
    @classmethod
    def _is_a_repository(cls, repo: str | None) -> str | None:
        if repo is not None and not re.fullmatch(r"\w[\w.-]*/\w([\w.-]{0,94}\w)?", repo, re.ASCII):
            raise ValueError("should be OWNER/NAME, in letters, digits, _, dots and dashes")
        return repo
