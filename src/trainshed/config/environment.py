"""Finds the settings that read `${oc.env:NAME}`, and decides which are recorded as they were typed.

No variable's name tells whether it holds a secret. So a URL or free text is always recorded as typed, and
only a number, a local path, or one of trainshed's own choices and names is recorded by its value.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from trainshed.config.overrides import PATH_KEYS
from trainshed.credentials import AXES, HIDDEN, SHORTEST_SECRET, remember_setting, remember_text
from trainshed.data.locations import normalize, with_home

FREE_TEXT = ("data.", "model.")  # The other sections hold numbers, choices and names.
NAMES = re.compile(r"data\.(problem|sha256|signal|class_titles\..*)|model\.(_target_|_schema_|pretrained)")
SCALAR = re.compile(r"[-+]?(\d{1,15}\.?\d*|\.\d+)(e[-+]?\d+)?|true|false|null", re.IGNORECASE)
# A date, an IP address or a plain word, which other text may well hold too.
COMMON = re.compile(r"[\d.:/-]{,21}|[a-z]{,10}")

_read: ContextVar[dict[str, str]] = ContextVar("variables")


@dataclass(frozen=True)
class _Setting:
    key: str
    typed: str
    value: str
    variables: dict[str, str]  # All that it read, through other settings too.

    @property
    def has_url(self) -> bool:
        return "://" in self.value

    @property
    def is_free_text(self) -> bool:
        key = self.key.removeprefix(AXES)
        if not key.startswith(FREE_TEXT) or NAMES.fullmatch(key):
            return False
        return not self.is_local_path and not SCALAR.fullmatch(self.value)

    @property
    def is_local_path(self) -> bool:
        """A token may begin with a slash, and a URL may lack its scheme, so the form alone does not tell."""
        if self.key in PATH_KEYS and self.value.startswith(("/", "~", ".")):
            return True
        return os.path.lexists(with_home(self.value)) or all(map(_is_path, self.variables.values()))


def remember_as_typed(unresolved: dict[str, Any]) -> None:
    """Make `redact` and `redact_setting` show what this config takes from the environment as typed."""
    written = repr(unresolved)
    if "oc.env" not in written:
        return
    settings = list(_settings_in(unresolved, OmegaConf.create(_traced(unresolved)), ""))
    in_urls = {name for setting in settings if setting.has_url for name in setting.variables}
    # Of two settings with one value, the one that names the variable comes last, and so wins in other text.
    for setting in sorted(settings, key=lambda setting: "oc.env" in setting.typed):
        if setting.is_free_text or in_urls & setting.variables.keys():
            _remember(setting)
            for name, value in setting.variables.items():
                if _is_distinctive(value) and value not in written:
                    for spelling in _spellings(value):
                        remember_text(spelling, f"${{oc.env:{name}}}")


def _remember(setting: _Setting) -> None:
    values = {setting.value}
    with suppress(ValueError):
        values.add(normalize(setting.value))  # As a source is held once it is checked.
    for value in values:
        remember_setting(setting.key, value, setting.typed)
        if setting.has_url or _is_distinctive(setting.value):
            for spelling in _spellings(value):
                remember_text(spelling, setting.typed)
                remember_text(spelling.partition("#sha256=")[0], setting.typed.partition("#sha256=")[0])
        if setting.has_url:
            with suppress(ValueError):  # An HTTP client's error quotes the path apart from the host.
                path = urlsplit(value).path
                if path.startswith("/") and len(path) >= SHORTEST_SECRET and path not in setting.typed:
                    remember_text(path, f"/{HIDDEN}")


def _is_distinctive(value: str) -> bool:
    """Whether it can be replaced in any text, without garbling a figure, a word or another path."""
    if len(value) < SHORTEST_SECRET:
        return False
    return not (SCALAR.fullmatch(value) or COMMON.fullmatch(value) or _is_path(value))


def _is_path(value: str) -> bool:
    return value.startswith(("/", "~")) and os.path.lexists(with_home(value))


def _spellings(text: str) -> set[str]:
    escaped = os.fsencode(text)
    return {
        text,
        unquote(text),
        quote(escaped),
        quote_plus(escaped),
        json.dumps(text)[1:-1],
        repr(text)[1:-1],
    }


def _settings_in(typed: Any, traced: Any, key: str) -> Iterator[_Setting]:
    for name, child, child_key in _children(typed, key):
        if isinstance(child, dict | list):
            yield from _settings_in(child, traced[name], child_key)
        elif isinstance(child, str) and "${" in child:
            variables: dict[str, str] = {}
            token = _read.set(variables)
            try:
                value = traced[name]
                value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            except OmegaConfBaseException:  # The caller meets it too, with a message that may quote them.
                value = list(variables.values())
            finally:
                _read.reset(token)
            if variables:
                yield from (_Setting(at, child, text, variables) for at, text in _texts_in(value, child_key))


def _texts_in(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value:
        yield key, value
    for _, child, child_key in _children(value, key):
        yield from _texts_in(child, child_key)


def _children(node: Any, key: str) -> list[tuple[Any, Any, str]]:
    """Return the index, the value and the dotted key of each. A list's items share its key."""
    if isinstance(node, dict):
        return [(name, child, f"{key}.{name}".lstrip(".")) for name, child in node.items()]
    return [(index, child, key) for index, child in enumerate(node)] if isinstance(node, list) else []


def _traced(node: Any) -> Any:
    """Copy the config with our resolver in place of `oc.env`, which the caller's program may be using."""
    match node:
        case dict():
            return {name: _traced(child) for name, child in node.items()}
        case list():
            return list(map(_traced, node))
        case str():
            return re.sub(r"((?<!\\)(?:\\\\)*\$\{\s*)oc\.env(?=\s*:)", r"\1trainshed.env", node)
    return node


def _tracing_env(name: str, *default: Any) -> str | None:
    if value := os.environ.get(name):
        _read.get()[name] = value
    return oc.env(name, *default)


OmegaConf.register_new_resolver("trainshed.env", _tracing_env, replace=True)
