"""The scripts that are written with no spaces between words."""

import functools
from unicodedata import name

# As the names of their characters begin.
UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)


@functools.cache
def is_unspaced(character: str) -> bool:
    return name(character, "").startswith(UNSPACED)
