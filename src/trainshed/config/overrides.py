"""Reads overrides and search axes as people type them, and rewrites them in Hydra's grammar."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hydra.core.override_parser import types
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from trainshed.config.folders import ConfigFolders
from trainshed.credentials import redact, redact_setting
from trainshed.data.locations import NOT_UTF8, expand_home, is_utf8
from trainshed.errors import InputError
from trainshed.search.space import Axis, Choices, Interval, Range

PATH_KEYS = {"data.source", "data.test_source", "data.labels", "model.pretrained", "parallel.ipu_config"}
# These are taken as text, whatever they look like: `data.source=2024` is a folder, and `a,b` is no sweep.
TEXT_KEYS = PATH_KEYS | {
    "benchmark.recipe",
    "data.sha256",
    "data.signal",
    "data.group_by",
    "data.query",
    "data.target",
    "data.time",
    "hub.repo",
    "register.name",
    "search.dask",
    "search.recipe",
}
LIST_KEYS = {
    "data.source",
    "data.test_source",
    "data.target",
    "data.ignore",
    "data.keep",
    "model.categorical",
}
AXIS_KEYS = {"model.pretrained"}  # In a search `a,b` is a sweep here, unless a folder has that name.
INTERPOLATION = re.compile(r"(\\*)\$\{")
# A `${` that is not escaped, and begins neither a resolver such as oc.env nor a setting's key.
NO_INTERPOLATION = re.compile(r"(?<!\\)\$\{(?!\s*(\w*[.:]|seed\s*\}))")
LIST_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,\[\]]*[^,\[\]\s]))\s*(?:,|\Z)""")

AXIS_FORMS = "a list of choices, range(START,STOP,STEP), interval(LOW,HIGH) or tag(log,interval(LOW,HIGH))"


@dataclass(frozen=True)
class Override:
    """One KEY=VALUE, with its value in Hydra's grammar."""

    prefix: str  # Hydra's: "+" adds a key, "++" adds or replaces, "~" removes.
    key: str
    value: str | None
    is_sweep: bool = False

    def with_prefix(self, prefix: str) -> str:
        return f"{prefix}{self.key}" + ("" if self.value is None else f"={self.value}")


def read_override(text: str, may_sweep: bool = False) -> Override:
    """Parse one override. A sweep, such as `a,b`, is refused unless `may_sweep`."""
    match = re.fullmatch(r"\s*(\+{0,2}|~)([A-Za-z_][\w./-]*)\s*(?:=(.*))?", text, re.DOTALL | re.ASCII)
    if not match or (match[3] is None and match[1] != "~"):
        raise InputError(
            f"{redact_override(text)!r} is not an override. Write KEY=VALUE, as in train.epochs=3."
        )
    if not is_utf8(text):
        raise InputError(f"{text} {NOT_UTF8}.")
    prefix, key, value = match.groups()
    for_hydra, is_sweep = _value_for_hydra(key, value, may_sweep) if value else (value, False)
    if is_sweep and not may_sweep:
        hint = " Write decimals with a point." if re.fullmatch(r"\d+,\d+", str(value)) else ""
        raise InputError(
            f"{key}={value} names several values, and only a search takes more than one. "
            f"For a list, write {key}=[{value}].{hint}"
        )
    return Override(prefix, key, for_hydra, is_sweep)


def typed_keys(overrides: Sequence[str]) -> set[str]:
    """Return the keys that the overrides set."""
    return {read_override(text).key for text in overrides}


def redact_override(text: str) -> str:
    key, equals, value = text.partition("=")
    if "://" in key:
        return str(redact_setting("", text))
    if items := _list_items(value):
        shown = redact_setting(key, items)
        return redact(text if shown == items else f"{key}=[{','.join(shown)}]")
    bare = value.strip("'\"")
    return key + equals + value.replace(bare, redact_setting(key.lstrip("+"), bare))


def read_axis(key: str, given: Any, folders: ConfigFolders) -> Axis:
    """Parse an axis of a search space, from a recipe's list of choices or from Hydra's sweep syntax."""
    if not isinstance(given, str):
        axis: Axis = _choices(given if isinstance(given, list) else [given])
    else:
        try:
            axis = _read_sweep(key, OverridesParser.create().parse_override(f"key={given}"), folders)
        except HydraException:
            raise InputError(f"The axis {key}={given} cannot be read. Write {AXIS_FORMS}.") from None
    if not axis.count:
        raise InputError(f"The axis {key}={given} has no values.")
    return axis


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def literal(text: str) -> str:
    """Quote the text so that neither Hydra nor OmegaConf interprets anything in it."""
    return quoted(INTERPOLATION.sub(r"\1\1\\${", text))


def format_value(value: Any, quote: Callable[[str], str] = quoted) -> str:
    """Write a value in Hydra's grammar, so that it is read back the same."""
    match value:
        case list():
            return f"[{','.join(format_value(each, quote) for each in value)}]"
        case dict():
            return f"{{{','.join(f'{name}:{format_value(each, quote)}' for name, each in value.items())}}}"
        case str():
            is_word = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z_/][\w./-]*", value, re.I | re.ASCII)
            return value if is_word else quote(value)
    return json.dumps(value)


def _value_for_hydra(key: str, value: str, may_sweep: bool) -> tuple[str, bool]:
    """Return the value in Hydra's grammar, and whether it is a sweep."""
    # A path that exists is taken literally. A user's model may have paths among its options too.
    if value != "null" and (key in PATH_KEYS or "/" in value) and os.path.lexists(expand_home(value)):
        return literal("./???" if value == "???" else value), False  # ??? is OmegaConf's missing value.
    is_text = key in TEXT_KEYS or key.startswith("data.columns.")
    if is_text:
        value = NO_INTERPOLATION.sub(r"\\${", value)
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        items = _list_items(value) if key in LIST_KEYS else []
        return f"[{','.join(map(quoted, items))}]" if items else quoted(value), False
    is_axis = may_sweep and key in AXIS_KEYS and parsed.is_sweep_override()
    if is_text and not is_axis:
        is_list = key in LIST_KEYS and isinstance(parsed.value(), list)
        is_quoted = value[0] in "'\"" and not parsed.is_sweep_override()
        return value if value == "null" or is_quoted or is_list else quoted(value), False
    return value, parsed.is_sweep_override()


def _list_items(value: str) -> list[str]:
    """Split a list of paths and URLs, in which Hydra would want quotes around a `~`, an accent or a query."""
    inside = value[1:-1] if value.startswith("[") and value.endswith("]") else ""
    return [] if LIST_ITEM.sub("", inside) else ["".join(groups) for groups in LIST_ITEM.findall(inside)]


def _read_sweep(key: str, parsed: types.Override, folders: ConfigFolders) -> Axis:
    sweep = parsed.value()
    match sweep:
        case types.Glob():
            return _choices(sweep.filter(list(folders.options(key))))
        case types.RangeSweep(start=int() | float() as start, stop=int() | float() as stop, step=step):
            if not step or not all(Decimal(end).is_finite() for end in (start, stop, step)):
                raise InputError(f"The range of {key} needs finite ends, and a step that is not 0.")
            is_whole = all(isinstance(number, int) for number in (start, stop, step))
            return Range(Decimal(str(start)), Decimal(str(stop)), Decimal(str(step)), is_whole)
        case types.IntervalSweep(start=int() | float() as low, end=int() | float() as high):
            is_log = "log" in sweep.tags
            if not (0 if is_log else float("-inf")) < low < high < float("inf"):
                above = ", both above 0 on a log scale" if is_log else ""
                raise InputError(f"The interval of {key} needs a low end and then a higher one{above}.")
            return Interval(low, high, is_log, is_whole=isinstance(low, int))
        case types.ChoiceSweep():
            return _choices(_unquoted(sweep.list))
    return _choices([sweep])


def _choices(values: list[Any]) -> Choices:
    """Return the values without duplicates, among which 1 and 1.0 count."""
    distinct = {format_value(float(each) if type(each) is int else each): each for each in values}
    return Choices(list(distinct.values()))


def _unquoted(parsed: Any) -> Any:
    match parsed:
        case list():
            return list(map(_unquoted, parsed))
        case dict():
            return {name: _unquoted(each) for name, each in parsed.items()}
    return parsed.text if isinstance(parsed, types.QuotedString) else parsed
