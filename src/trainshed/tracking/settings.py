"""The `hub` settings."""

import re

from pydantic import field_validator

from trainshed.settings import Settings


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
