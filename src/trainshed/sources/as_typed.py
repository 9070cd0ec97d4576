"""Maps what a config took from the environment back to what was typed, such as `${oc.env:SHARE_KEY}`.

Nothing is forgotten before the process ends: another thread's run may still be about to log it.
"""

import re

REFERENCE = r"\$\{\w+[.:][\w.:]+\}"  # To a variable, or to another setting.
AXES = "search.space."

_settings: dict[tuple[str, str], str] = {}
_texts: dict[str, str] = {}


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
