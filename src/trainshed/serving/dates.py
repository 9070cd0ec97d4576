"""Reads dates as people and spreadsheets spell them, and refuses those that could mean two days."""

import re

import pandas as pd

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = (
    r"(?P<month>jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
DAY, YEAR = r"(?P<day>\d\d?)(st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)"
WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
CLOCK = r"(,?[ T]+(?P<clock>\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?( ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?))?))?"
SPELLINGS = [
    re.compile(WEEKDAY + day + CLOCK, re.IGNORECASE | re.ASCII)
    for day in (
        r"(?P<year>\d{4})([-/.]) ?(?P<month>\d\d?)[-/.] ?(?P<day>\d\d?)",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
        rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{YEAR}",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # Not 1.2.10, which is a version.
        rf"{DAY}[ -]?{MONTH},?[ -]?{YEAR}",
        rf"{MONTH} {DAY},? {YEAR}",
        rf"{MONTH}[ -](?P<year>\d{{4}})",
    )
]
ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
OFFSET = r"(?i)(:\d\d(?:\.\d+)?(?: ?[ap]m)?) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
FIRST_OLD_YEAR = 69  # As in C and Python, 68 is 2068 and 69 is 1969.


class UnclearDate(ValueError):
    """Its argument is a text that could have the day or the month first."""


def is_date(text: str) -> bool:
    return _parts(text) is not None


def parse_dates(column: pd.Series, day_first: bool | None = None) -> pd.Series:
    """Return the texts as times on the clock that they show, whatever their zones. Any other text is NaT.

    Unless `day_first` says what 01/02/2024 means, the column's other dates must show it.
    """
    codes, distinct = pd.factorize(column)
    texts = pd.Series(distinct, dtype="string").str.strip().str.replace(OFFSET, r"\1", regex=True)
    others = texts[~texts.str.fullmatch(ISO)]
    if day_first is None:
        day_first = _has_day_first(others)
    texts[others.index] = [_as_iso(text, day_first) for text in others]
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce").astype("datetime64[us]")
    return pd.Series(dates.array.take(codes, allow_fill=True), column.index, name=column.name)


def _parts(text: str) -> dict[str, str] | None:
    spaced = " ".join(text.split())  # Some systems put a narrow space before PM.
    return next((found.groupdict() for each in SPELLINGS if (found := each.fullmatch(spaced))), None)


def _has_day_first(texts: pd.Series) -> bool:
    days = {text.partition(" ")[0] if text[:1].isdecimal() else text for text in texts}
    pairs = {
        text: (int(parts["first"]), int(parts["second"]))
        for text in sorted(days)
        if "first" in (parts := _parts(text.rstrip(",")) or {})
    }
    orders = {first > 12 for first, second in pairs.values() if max(first, second) > 12}
    unclear = [text for text, (first, second) in pairs.items() if first != second]
    if len(orders) != 1 and unclear:
        raise UnclearDate(unclear[0])
    return True in orders


def _as_iso(text: str, day_first: bool) -> str | None:
    if (parts := _parts(text)) is None:
        return None
    day, month, year = parts.get("day", "1"), parts.get("month", ""), int(parts["year"])
    if "first" in parts:
        day, month = (parts["first"], parts["second"])[:: 1 if day_first else -1]
    if len(parts["year"]) == 2:
        year += 2000 if year < FIRST_OLD_YEAR else 1900
    number = int(month) if month.isdecimal() else MONTHS.index(month[:3].lower()) + 1
    hour, _, rest = (parts["clock"] or "0:00").lower().partition(":")
    hours = int(hour) % 12 + 12 * rest.endswith("pm") if rest.endswith("m") else int(hour)
    return f"{year:04}-{number:02}-{int(day):02} {hours:02}:{rest.rstrip(' apm')}"
