"""Reads KEY=VALUE as a person types it, and spells it as Hydra's grammar wants it."""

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
from trainshed.data.locations import NOT_UTF8, is_utf8, with_home
from trainshed.errors import InputError
from trainshed.search.space import Axis, Choices, Interval, Range

PATH_KEYS = {"data.source", "data.test_source", "data.labels", "model.pretrained", "parallel.ipu_config"}
# Taken as typed, whatever they look like: `data.source=2024` is a folder, and `a,b` is no sweep.
TEXT_KEYS = PATH_KEYS | {
    "benchmark.recipe",
    "data.sha256",
    "data.signal",
    "data.group_by",
    "hub.repo",
    "register.name",
    "search.dask",
    "search.recipe",
}
LIST_KEYS = {"data.source", "data.test_source"}
AXIS_KEYS = {"model.pretrained"}  # In a search `a,b` is a sweep here, unless a folder has that name.
INTERPOLATION = re.compile(r"(\\*)\$\{")
# A `${` that is not escaped, and begins neither a resolver such as oc.env nor a setting's key.
NO_INTERPOLATION = re.compile(r"(?<!\\)\$\{(?!\s*(\w*[.:]|seed\s*\}))")
ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,\[\]]*[^,\[\]\s]))\s*(?:,|\Z)""")

FORMS = "a list of choices, range(START,STOP,STEP), interval(LOW,HIGH) or tag(log,interval(LOW,HIGH))"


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
        raise InputError(
            f"{redact_override(text)!r} is not an override. Write KEY=VALUE, as in train.epochs=3."
        )
    if not is_utf8(text):
        raise InputError(f"{text} {NOT_UTF8}.")
    prefix, key, value = match.groups()
    spelled, is_sweep = _spell_value(key, value, may_sweep) if value else (value, False)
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


def redact_override(text: str) -> str:
    key, equals, value = text.partition("=")
    if "://" in key:
        return str(redact_setting("", text))
    if items := _items(value):
        shown = redact_setting(key, items)
        return redact(text if shown == items else f"{key}=[{','.join(shown)}]")
    bare = value.strip("'\"")
    return key + equals + value.replace(bare, redact_setting(key.lstrip("+"), bare))


def literal(text: str) -> str:
    """Spelled so that neither Hydra nor OmegaConf reads anything into it."""
    return quoted(INTERPOLATION.sub(r"\1\1\\${", text))


def _spell_value(key: str, value: str, may_sweep: bool) -> tuple[str, bool]:
    # What is there under that very name is meant. A user's model may have paths among its options too.
    if value != "null" and (key in PATH_KEYS or "/" in value) and os.path.lexists(with_home(value)):
        return literal("./???" if value == "???" else value), False  # OmegaConf's mark of a missing value.
    is_text = key in TEXT_KEYS or key.startswith("data.columns.")
    if is_text:
        value = NO_INTERPOLATION.sub(r"\\${", value)
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        items = _items(value) if key in LIST_KEYS else []
        return f"[{','.join(map(quoted, items))}]" if items else quoted(value), False
    is_axis = may_sweep and key in AXIS_KEYS and parsed.is_sweep_override()
    if is_text and not is_axis:
        is_list = key in LIST_KEYS and isinstance(parsed.value(), list)
        is_quoted = value[0] in "'\"" and not parsed.is_sweep_override()
        return value if value == "null" or is_quoted or is_list else quoted(value), False
    return value, parsed.is_sweep_override()


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _items(value: str) -> list[str]:
    """Of a list of paths and URLs, in which Hydra would want quotes around a `~`, an accent or a query."""
    inside = value[1:-1] if value.startswith("[") and value.endswith("]") else ""
    return [] if ITEM.sub("", inside) else ["".join(groups) for groups in ITEM.findall(inside)]


def read_axis(key: str, given: Any, folders: ConfigFolders) -> Axis:
    """`given` is a recipe's list of choices, or text in Hydra's syntax."""
    if not isinstance(given, str):
        axis: Axis = _choices(given if isinstance(given, list) else [given])
    else:
        try:
            axis = _read_sweep(key, OverridesParser.create().parse_override(f"key={given}"), folders)
        except HydraException:
            raise InputError(f"The axis {key}={given} cannot be read. Write {FORMS}.") from None
    if not axis.count:
        raise InputError(f"The axis {key}={given} has no values.")
    return axis


def spell(value: Any, quote: Callable[[str], str] = quoted) -> str:
    match value:
        case list():
            return f"[{','.join(spell(each, quote) for each in value)}]"
        case dict():
            return f"{{{','.join(f'{name}:{spell(each, quote)}' for name, each in value.items())}}}"
        case str():
            is_word = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z_/][\w./-]*", value, re.I | re.ASCII)
            return value if is_word else quote(value)
    return json.dumps(value)


def _unquoted(parsed: Any) -> Any:
    match parsed:
        case list():
            return list(map(_unquoted, parsed))
        case dict():
            return {name: _unquoted(each) for name, each in parsed.items()}
    return parsed.text if isinstance(parsed, types.QuotedString) else parsed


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
                above = ", both above 0 on a log scale" * is_log
                raise InputError(f"The interval of {key} needs a low end and then a higher one{above}.")
            return Interval(low, high, is_log, is_whole=isinstance(low, int))
        case types.ChoiceSweep():
            return _choices(_unquoted(sweep.list))
    return _choices([sweep])


def _choices(values: list[Any]) -> Choices:
    return Choices(
        list({spell(float(each) if type(each) is int else each): each for each in values}.values())
    )
