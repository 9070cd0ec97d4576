"""Reads the axes of a search from Hydra's sweep syntax, and spells values back as overrides."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from hydra.core.override_parser import types
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from trainshed.config.folders import ConfigFolders
from trainshed.config.overrides import quoted
from trainshed.errors import InputError
from trainshed.searching.space import Axis, Choices, Interval, Range

FORMS = "a list of choices, range(START,STOP,STEP), interval(LOW,HIGH) or tag(log,interval(LOW,HIGH))"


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
