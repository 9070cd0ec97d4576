"""Keeps credentials out of messages, logs and stored settings.

A URL's login and query are hidden, and so are the secrets in the environment. A value that the config took
from the environment is shown as it was typed, such as `${oc.env:SHARE_KEY}`.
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

REFERENCE = r"\$\{\w+[.:][\w.:]+\}"  # An interpolation of a variable, or of another setting.
SEARCH_SPACE = "search.space."
HIDDEN = "***"
URL = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
# This matches a single slash too, which is what remains when a URL is treated as a path.
URL_IN_TEXT = re.compile(r"(://|https?:/(?!/))(\S*[^\s'\".,:;)\]])", re.IGNORECASE)
SECRET_NAME = re.compile(
    r"(.*_)?(\w*password|passwd|secret|token|(auth|connection)_string|(api|access|account|secret|cluster)_?key)",
    re.IGNORECASE,
)
LOGIN_BY_REFERENCE = re.compile(rf"(([\w.-]*|{REFERENCE}):)?{REFERENCE}")
MIN_SECRET_LENGTH = 8  # A shorter one would be found in ordinary words and numbers.

# What to show in place of a resolved value. Nothing is ever removed: another thread's run may yet log it.
_settings: dict[tuple[str, str], str] = {}
_texts: dict[str, str] = {}


def redact(text: str) -> str:
    """Hide the login and the query of every URL in any text, and the environment's secrets."""
    text = text_as_typed(text)
    for secret, shown in _environment_secrets():
        text = text.replace(secret, shown)
    return URL_IN_TEXT.sub(lambda url: url[1] + _hide_login_and_query(url[2]), text)


def redact_setting(name: str, value: Any) -> Any:
    """Hide the credentials in a setting's value, or in a whole section.

    Unlike in running text, a URL here is known to reach the end of the value, whatever its password holds.
    """
    match value:
        case dict():
            return {key: redact_setting(_dotted(name, key), each) for key, each in value.items()}
        case list():
            return [redact_setting(name, each) for each in value]
        case str() if (typed := _settings.get((name.removeprefix(SEARCH_SPACE), value), value)) != value:
            return redact(_hide_url(typed))
        case str() if _is_secret(name.rpartition(".")[2], value) and not value.startswith("${"):
            return HIDDEN
        case str():
            return redact(_hide_url(text_as_typed(value)))
    return value


@contextmanager
def hiding_credentials() -> Iterator[None]:
    """Redact any error that leaves the block, and drop its causes if a traceback would show a credential."""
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


def without_login(url: str) -> str:
    """Return the URL with no login, query or trailing slash."""
    scheme, slashes, rest = url.partition("://")
    return (scheme + slashes + split_login(rest)[1].partition("?")[0]).rstrip("/")


def hash_secrets(value: Any, name: str = "") -> Any:
    """Replace each setting that holds a secret with a digest, since cache keys are stored and shown."""
    if isinstance(value, Mapping):
        return {key: hash_secrets(each, _dotted(name, key)) for key, each in value.items()}
    return value if redact_setting(name, value) == value else f"{HIDDEN} {slow_digest(json.dumps(value))}"


@functools.cache
def slow_digest(secret: str) -> str:
    """Hash a secret with PBKDF2. A password could be guessed from a fast hash."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), b"trainshed", 100_000, dklen=8).hex()


def remember_setting(key: str, value: str, typed: str) -> None:
    """Show `typed` for this value of this one setting, however short or common the value is."""
    _settings[key.removeprefix(SEARCH_SPACE), value] = typed


def remember_text(text: str, typed: str) -> None:
    """Show `typed` wherever this text appears."""
    _texts[text] = typed


def text_as_typed(text: str) -> str:
    """Replace each remembered text with what was typed for it."""
    found = sorted((known for known in list(_texts) if known in text), key=len, reverse=True)
    if not found:
        return text
    return re.sub("|".join(map(_pattern, found)), lambda match: _texts[match[0]], text)


def _pattern(known: str) -> str:
    """Return a regex for `known`. It skips a part of a longer URL or path, which is another address."""
    before = r"(?<![\w/.}])" if known.startswith("/") else ""
    after = r"(?!\w|:\d)" if "://" in known and known[-1].isalnum() else ""
    return before + re.escape(known) + after


def _dotted(section: str, name: object) -> str:
    return f"{section}.{name}" if section else str(name)


def _hide_url(value: str) -> str:
    url = URL.match(value.lstrip())
    return url[0] + _hide_login_and_query(value.partition("://")[2]) if url else value


def _hide_login_and_query(after_scheme: str) -> str:
    login, rest = split_login(after_scheme)
    if "?" in login:  # That `@` may as well be in the query, which then goes on after it.
        return HIDDEN
    query = re.fullmatch(r"([^?#]*\?)(.*?)(#sha256=\w+)?", rest, re.DOTALL)
    if query and not _only_refers_to_secrets(query[2]):
        rest = query[1] + HIDDEN + (query[3] or "")
    if not login:
        return rest
    return f"{login if LOGIN_BY_REFERENCE.fullmatch(login) else HIDDEN}@{rest}"


def split_login(after_scheme: str) -> tuple[str, str]:
    """Split a URL's text into the login and the rest.

    People paste a password with its `/`, `?` or `#` unescaped, so after a colon any `@` may end it.
    """
    authority = re.split(r"[/?#]", after_scheme)[0]
    login = (after_scheme if ":" in authority else authority).rpartition("@")[0]
    return login, after_scheme[len(login) + 1 :] if login else after_scheme


def _only_refers_to_secrets(query: str) -> bool:
    """Return whether the query is like `dl=1&key=${oc.env:KEY}`, with no value long enough to be a secret."""
    written, references = re.subn(REFERENCE, "", query)
    values = [parameter.split("=", 1)[-1] for parameter in written.split("&")]
    return references > 0 and all(len(value) < MIN_SECRET_LENGTH for value in values)


def _is_secret(name: str, value: str) -> bool:
    return len(value) >= MIN_SECRET_LENGTH and bool(SECRET_NAME.fullmatch(name))


def _environment_secrets() -> list[tuple[str, str]]:
    """Return each secret with its replacement. The longest come first, as they may contain the others."""
    found, passwords = {}, []
    for name, value in os.environ.items():
        if URL.match(value) or name.lower().endswith("_proxy"):  # A proxy needs no scheme.
            rest = value.split("://", 1)[-1]
            found[rest] = _hide_login_and_query(rest)
            password = split_login(rest)[0].split(":", 1)[-1]
            passwords += [password, unquote(password)]
        elif _is_secret(name, value):
            passwords.append(value)
            if name.endswith("AUTH_STRING"):  # It holds USER:PASSWORD.
                passwords.append(value.partition(":")[2])
            passwords += re.findall(r"(?:AccountKey|SharedAccessSignature)=([^;]+)", value)  # Azure's
    found |= {password: HIDDEN for password in passwords if len(password) >= MIN_SECRET_LENGTH}
    return sorted((pair for pair in found.items() if pair[0] != pair[1]), key=lambda pair: -len(pair[0]))
