"""Finds the settings that read `${oc.env:NAME}`, and decides which are recorded as they were typed.

A variable's name does not tell whether it holds a secret. So a URL or free text is always recorded as typed.
Only a number, a local path, or one of trainshed's own choices and names is recorded by its value.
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
from trainshed.credentials import HIDDEN, MIN_SECRET_LENGTH, SEARCH_SPACE, remember_setting, remember_text
from trainshed.data.locations import expand_home, normalize

FREE_TEXT_SECTIONS = ("data.", "model.")  # The other sections hold numbers, choices and names.
NAME_KEYS = re.compile(
    r"data\.(problem|sha256|signal|class_titles\..*)|model\.(_target_|_schema_|pretrained)"
)
SCALAR = re.compile(r"[-+]?(\d{1,15}\.?\d*|\.\d+)(e[-+]?\d+)?|true|false|null", re.IGNORECASE)
# A date, an IP address or a plain word, which other text may well hold too.
COMMON = re.compile(r"[\d.:/-]{,21}|[a-z]{,10}")

_variables_read: ContextVar[dict[str, str]] = ContextVar("variables")


@dataclass(frozen=True)
class _Setting:
    """A setting whose value comes from the environment."""

    key: str
    typed: str
    value: str
    variables: dict[str, str]  # Every variable that it read, directly or through other settings.

    @property
    def has_url(self) -> bool:
        return "://" in self.value

    @property
    def is_free_text(self) -> bool:
        key = self.key.removeprefix(SEARCH_SPACE)
        if not key.startswith(FREE_TEXT_SECTIONS) or NAME_KEYS.fullmatch(key):
            return False
        return not self.is_local_path and not SCALAR.fullmatch(self.value)

    @property
    def is_local_path(self) -> bool:
        """Whether it is a path. The form is not enough: a token may begin with /, and a URL lack a scheme."""
        if self.key in PATH_KEYS and self.value.startswith(("/", "~", ".")):
            return True
        return os.path.lexists(expand_home(self.value)) or all(map(_is_path, self.variables.values()))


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
                    for encoded in _encodings(value):
                        remember_text(encoded, f"${{oc.env:{name}}}")


def _remember(setting: _Setting) -> None:
    values = {setting.value}
    with suppress(ValueError):
        values.add(normalize(setting.value))  # A source has this form once it is validated.
    for value in values:
        remember_setting(setting.key, value, setting.typed)
        if setting.has_url or _is_distinctive(setting.value):
            for encoded in _encodings(value):
                remember_text(encoded, setting.typed)
                remember_text(encoded.partition("#sha256=")[0], setting.typed.partition("#sha256=")[0])
        if setting.has_url:
            with suppress(ValueError):  # An HTTP client's error quotes the path apart from the host.
                path = urlsplit(value).path
                if path.startswith("/") and len(path) >= MIN_SECRET_LENGTH and path not in setting.typed:
                    remember_text(path, f"/{HIDDEN}")


def _is_distinctive(value: str) -> bool:
    """Return whether the value can be replaced in any text without garbling a number, a word or a path."""
    if len(value) < MIN_SECRET_LENGTH:
        return False
    return not (SCALAR.fullmatch(value) or COMMON.fullmatch(value) or _is_path(value))


def _is_path(value: str) -> bool:
    return value.startswith(("/", "~")) and os.path.lexists(expand_home(value))


def _encodings(text: str) -> set[str]:
    """Return the forms that the text may take in a URL, in JSON or in a traceback."""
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
    """Resolve each interpolation in turn, and yield the settings that read a variable."""
    for name, child, child_key in _children(typed, key):
        if isinstance(child, dict | list):
            yield from _settings_in(child, traced[name], child_key)
        elif isinstance(child, str) and "${" in child:
            variables: dict[str, str] = {}
            token = _variables_read.set(variables)
            try:
                value = traced[name]
                value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            except OmegaConfBaseException:  # The caller gets this error too, and it may quote the values.
                value = list(variables.values())
            finally:
                _variables_read.reset(token)
            if variables:
                yield from (_Setting(at, child, text, variables) for at, text in _texts_in(value, child_key))


def _texts_in(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value:
        yield key, value
    for _, child, child_key in _children(value, key):
        yield from _texts_in(child, child_key)


def _children(node: Any, key: str) -> list[tuple[Any, Any, str]]:
    """Return the index, the value and the dotted key of each child. A list's items share its key."""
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
        _variables_read.get()[name] = value
    return oc.env(name, *default)


OmegaConf.register_new_resolver("trainshed.env", _tracing_env, replace=True)
