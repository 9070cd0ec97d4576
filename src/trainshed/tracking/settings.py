"""The `register` settings."""

import re

from pydantic import field_validator

from trainshed.settings import Settings


class RegisterSettings(Settings):
    name: str

    @field_validator("name")
    @classmethod
    def _fits_in_a_model_uri(cls, name: str) -> str:
        if not re.fullmatch(r"\w([\w .-]{0,198}\w)?", name):
            raise ValueError("should be letters, digits and _, with spaces, dots or dashes between them")
        return name
