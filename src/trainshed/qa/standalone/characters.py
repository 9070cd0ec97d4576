"""Where text can be cut: what a reader sees as one character may be several code points."""

import re
import unicodedata

JOINER = "\u200d"  # Makes one emoji of two.
# Skin tones, the tags of regions' flags, and the vowels and finals of decomposed Korean syllables.
ATTACHED = re.compile("[\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u1160-\u11ff]")
FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))  # Two make a flag.
FURTHEST_BACK = 64  # Real text has no longer run of marks or flags, and other text must not be slow.


def is_inside_a_character(text: str, place: int) -> bool:
    if not 0 < place < len(text) or text[place].isascii() or text[place - 1].isspace():
        return False
    if text[place] in FLAG_LETTERS:
        before = text[max(0, place - FURTHEST_BACK) : place]
        return (len(before) - len(before.rstrip(FLAG_LETTERS))) % 2 == 1
    return _is_attached(text[place]) or text[place - 1] == JOINER


def base_before(text: str, place: int) -> str:
    """The letter that ends at this place, without its accents."""
    for at in range(place - 1, max(-1, place - FURTHEST_BACK), -1):
        if not _is_attached(text[at]):
            return text[at]
    return ""


def _is_attached(character: str) -> bool:
    return unicodedata.category(character).startswith("M") or bool(ATTACHED.match(character))
