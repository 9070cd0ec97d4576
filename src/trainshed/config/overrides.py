"""Reads KEY=VALUE as a person types it, and spells it as Hydra's grammar wants it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from trainshed.errors import InputError

# Taken as typed, whatever they look like: `data.source=2024` is a folder, and `a,b` is no sweep.
TEXT_KEYS = {
    "benchmark.recipe",
    "data.source",
    "data.test_source",
    "data.labels",
    "data.sha256",
    "data.signal",
    "data.group_by",
    "hub.repo",
    "model.pretrained",
    "parallel.ipu_config",
    "register.name",
    "search.dask",
    "search.recipe",
}
LIST_KEYS = {"data.source", "data.test_source"}
AXIS_KEYS = {"model.pretrained"}  # Here `a,b` is a sweep, unless a folder has that name.


@dataclass(frozen=True)
class Override:
    prefix: str  # Hydra's: "+" adds a key, "++" adds or replaces, "~" removes.
    key: str
    value: str | None
    is_sweep: bool = False

    def spelled(self, prefix: str) -> str:
        return f"{prefix}{self.key}" + ("" if self.value is None else f"={self.value}")


def read_override(text: str, may_sweep: bool = False) -> Override:
    match = re.fullmatch(r"\s*(\+{0,2}|~)([A-Za-z_][\w./-]*)\s*(?:=(.*))?", text, re.DOTALL | re.ASCII)
    if not match or (match[3] is None and match[1] != "~"):
        raise InputError(f"{text!r} is not an override. Write KEY=VALUE, as in train.epochs=3.")
    prefix, key, value = match.groups()
    spelled, is_sweep = _spell_value(key, value) if value else (value, False)
    if is_sweep and not may_sweep:
        raise InputError(
            f"{key}={value} names several values, and only a search takes more than one. "
            f"For a list, write {key}=[{value}]."
            + " Write decimals with a point."
            * bool(re.fullmatch(r"\d+,\d+", str(value)))
        )
    return Override(prefix, key, spelled, is_sweep)


def typed_keys(overrides: Sequence[str]) -> set[str]:
    return {read_override(text).key for text in overrides}


def _spell_value(key: str, value: str) -> tuple[str, bool]:
    quoted = QuotedString(value, Quote.single).with_quotes()
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return quoted, False
    is_axis = key in AXIS_KEYS and parsed.is_sweep_override() and not os.path.lexists(value)
    if key in TEXT_KEYS and not is_axis:
        is_list = key in LIST_KEYS and isinstance(parsed.value(), list) and not os.path.lexists(value)
        is_quoted = value[0] in "'\"" and not parsed.is_sweep_override()
        return value if value == "null" or is_quoted or is_list else quoted, False
    return value, parsed.is_sweep_override()
