"""Validates one section of the config, and turns pydantic's errors into one plain sentence."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from trainshed.credentials import redact, redact_setting
from trainshed.errors import InputError, list_some, suggest

Section = TypeVar("Section", bound=BaseModel)
HINTS_IF_MISSING = {"data.source": "Name your data: data.source=FOLDER, or a file, an archive or a URL."}


def validate(schema: type[Section], given: Any, section: str) -> Section:
    """Return the section as `schema`, or raise `InputError` for its most telling mistake."""
    if not isinstance(given, dict):
        raise InputError(_not_a_value(section, schema))
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and a union fails once for each of its members.
        worst = min(
            error.errors(),
            key=lambda detail: (detail["type"] != "extra_forbidden", detail["type"] != "value_error"),
        )
        raise InputError(redact(_explain(worst, schema, section))) from None


def _not_a_value(key: str, schema: type[BaseModel]) -> str:
    members = list_some(f"{key}.{name}" for name in schema.model_fields)
    return f"{key} is a group of settings and not a value. It holds {members}."


def _explain(detail: ErrorDetails, schema: type[BaseModel], section: str) -> str:
    key, nested = section, None
    for name in map(str, detail["loc"]):
        prefix = f"{key}." if key else ""
        fields = {field.alias or known: field for known, field in schema.model_fields.items()}
        if name not in fields:
            if detail["type"] != "extra_forbidden":
                break
            hint = suggest(name, fields, prefix)
            return f"{prefix}{name} is not a setting. {hint}"
        key = prefix + name
        nested = fields[name].annotation
        if isinstance(nested, type) and issubclass(nested, BaseModel):
            schema = nested
    if detail["type"] == "model_type" or (detail["type"] == "value_error" and schema is nested):
        return _not_a_value(key, schema)
    if detail["type"] == "missing":
        return f"{key} must be set. {HINTS_IF_MISSING.get(key, '')}".rstrip()
    complaint = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if key == section:
        return f"{complaint}."
    value = redact_setting(key, detail["input"])
    is_plain_text = isinstance(value, str) and value and not value.isdigit()
    shown = value if is_plain_text else json.dumps(value, default=str)
    return f"{key}={shown}: {complaint[0].lower()}{complaint[1:]}."
