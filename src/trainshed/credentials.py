"""Maps what a config took from the environment back to what was typed, such as `${oc.env:SHARE_KEY}`.

Nothing is forgotten before the process ends: another thread's run may still be about to log it.
"""

import functools
import hashlib
import json
import os
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from trainshed.errors import InputError, RunError

REFERENCE = r"\$\{\w+[.:][\w.:]+\}"  # To a variable, or to another setting.
AXES = "search.space."

_settings: dict[tuple[str, str], str] = {}
_texts: dict[str, str] = {}

HIDDEN = "***"
URL = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
# With one slash too, which is what becomes of a URL that is taken for a path.
IN_TEXT = re.compile(r"(://|https?:/(?!/))(\S*[^\s'\".,:;)\]])", re.IGNORECASE)
SECRET_NAME = re.compile(
    r"(.*_)?(\w*password|passwd|secret|token|(auth|connection)_string|(api|access|account|secret|cluster)_?key)",
    re.IGNORECASE,
)
REFERRING_LOGIN = re.compile(rf"(([\w.-]*|{REFERENCE}):)?{REFERENCE}")
SHORTEST_SECRET = 8  # A shorter one would be found in ordinary words and figures.


def remember_setting(key: str, value: str, typed: str) -> None:
    """Show `typed` for this value of this one setting, however short or common the value is."""
    _settings[key.removeprefix(AXES), value] = typed


def remember_text(text: str, typed: str) -> None:
    """Show `typed` wherever this text stands."""
    _texts[text] = typed


def setting_as_typed(key: str, value: str) -> str:
    return _settings.get((key.removeprefix(AXES), value), value)


def text_as_typed(text: str) -> str:
    found = sorted((known for known in list(_texts) if known in text), key=len, reverse=True)
    if not found:
        return text
    return re.sub("|".join(map(_pattern, found)), lambda match: _texts[match[0]], text)


def _pattern(known: str) -> str:
    """A URL or a path that is only a part of a longer one is another address."""
    before = r"(?<![\w/.}])" if known.startswith("/") else ""
    after = r"(?!\w|:\d)" if "://" in known and known[-1].isalnum() else ""
    return before + re.escape(known) + after


def redact(text: str) -> str:
    """Hide the login and the query of every URL in any text, and the environment's secrets."""
    text = text_as_typed(text)
    for secret, shown in _in_the_environment():
        text = text.replace(secret, shown)
    return IN_TEXT.sub(lambda url: url[1] + _hide(url[2]), text)


def redact_setting(name: str, value: Any) -> Any:
    """Unlike in running text, a URL here is known to reach to the end, whatever its password holds."""
    match value:
        case dict():
            return {key: redact_setting(_dotted(name, key), each) for key, each in value.items()}
        case list():
            return [redact_setting(name, each) for each in value]
        case str() if (typed := setting_as_typed(name, value)) != value:
            return redact(_hide_url(typed))
        case str() if _is_secret(name.rpartition(".")[2], value) and not value.startswith("${"):
            return HIDDEN
        case str():
            return redact(_hide_url(text_as_typed(value)))
    return value


def hash_secrets(value: Any, name: str = "") -> Any:
    """A cache key's settings are stored and shown, so a digest stands in for one that holds a secret."""
    if isinstance(value, Mapping):
        return {key: hash_secrets(each, _dotted(name, key)) for key, each in value.items()}
    return value if redact_setting(name, value) == value else f"{HIDDEN} {slow_digest(json.dumps(value))}"


@functools.cache
def slow_digest(secret: str) -> str:
    """From a quick one, a password could be guessed."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), b"trainshed", 100_000, dklen=8).hex()


def without_login(url: str) -> str:
    scheme, slashes, rest = url.partition("://")
    return (scheme + slashes + _split_login(rest)[1].partition("?")[0]).rstrip("/")


@contextmanager
def hiding_credentials() -> Iterator[None]:
    """An error leaves with none in its message, or in those of its causes, which a traceback shows."""
    try:
        yield
    except Exception as error:
        whole = "".join(traceback.format_exception(error))
        if redact(whole) == whole:
            raise
        if not isinstance(error, InputError | RunError):
            raise RunError(redact(whole).rstrip()) from None
        error.args = (redact(str(error)),)
        raise error from None


def _dotted(section: str, name: object) -> str:
    return f"{section}.{name}" if section else str(name)


def _split_login(after_scheme: str) -> tuple[str, str]:
    """People paste a password with its `/`, `?` or `#` unescaped, so after a colon any `@` may end it."""
    authority = re.split(r"[/?#]", after_scheme)[0]
    login = (after_scheme if ":" in authority else authority).rpartition("@")[0]
    return login, after_scheme[len(login) + 1 :] if login else after_scheme


def _hide(after_scheme: str) -> str:
    login, rest = _split_login(after_scheme)
    if "?" in login:  # That `@` may as well be in the query, which then goes on after it.
        return HIDDEN
    query = re.fullmatch(r"([^?#]*\?)(.*?)(#sha256=\w+)?", rest, re.DOTALL)
    if query and not _only_refers_to_secrets(query[2]):
        rest = query[1] + HIDDEN + (query[3] or "")
    if not login:
        return rest
    return f"{login if REFERRING_LOGIN.fullmatch(login) else HIDDEN}@{rest}"


def _only_refers_to_secrets(query: str) -> bool:
    """Whether it is like `dl=1&key=${oc.env:KEY}`, in which nothing else is long enough to be one."""
    written, references = re.subn(REFERENCE, "", query)
    values = [parameter.split("=", 1)[-1] for parameter in written.split("&")]
    return references > 0 and all(len(value) < SHORTEST_SECRET for value in values)


def _hide_url(value: str) -> str:
    url = URL.match(value.lstrip())
    return url[0] + _hide(value.partition("://")[2]) if url else value


def _is_secret(name: str, value: str) -> bool:
    return len(value) >= SHORTEST_SECRET and bool(SECRET_NAME.fullmatch(name))


def _in_the_environment() -> list[tuple[str, str]]:
    """Each with what stands for it. The longest come first, as they may hold the others."""
    found, passwords = {}, []
    for name, value in os.environ.items():
        if URL.match(value) or name.lower().endswith("_proxy"):  # A proxy needs no scheme.
            rest = value.split("://", 1)[-1]
            found[rest] = _hide(rest)
            login = _split_login(rest)[0]
            passwords += [login.split(":", 1)[-1], unquote(login.split(":", 1)[-1])]
        elif _is_secret(name, value):
            passwords += [value, value.partition(":")[2] * name.endswith("AUTH_STRING")]
            passwords += re.findall(r"(?:AccountKey|SharedAccessSignature)=([^;]+)", value)  # Azure's
    found |= {password: HIDDEN for password in passwords if len(password) >= SHORTEST_SECRET}
    return sorted((pair for pair in found.items() if pair[0] != pair[1]), key=lambda pair: -len(pair[0]))
