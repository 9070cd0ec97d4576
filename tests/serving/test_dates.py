"""Dates in every spelling, and those that could mean two days."""

import numpy as np
import pandas as pd
import pytest

from trainshed.serving.columns import restore_types
from trainshed.serving.dates import UnclearDate, is_date, parse_dates

TIMES = pd.Series(
    pd.Timestamp("1999-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 10**7, 200), "min")
).astype("datetime64[us]")
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%y", "%-m/%-d/%Y", "%d-%m-%Y"]
DAYS += ["%d %b %Y", "%d-%b-%y", "%B %-d, %Y", "%A, %B %d, %Y", "%-d. %B %Y"]
CLOCKS = [" %H:%M", "T%H:%M:%S", " %-I:%M %p", ", %I:%M:%S\u202f%p", "T%H:%M:%SZ", " %H:%M:%S.000+02:00"]


@pytest.mark.parametrize("spelling", DAYS)
def test_each_spelling_of_a_day_is_that_day(spelling):
    assert parse_dates(TIMES.dt.strftime(spelling)).equals(TIMES.dt.normalize())


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("day", ["%Y-%m-%d", "%d/%m/%Y", "%b %d %Y"])
def test_a_time_is_what_its_clock_shows(day, clock):
    assert parse_dates(TIMES.dt.strftime(day + clock)).equals(TIMES)


@pytest.mark.parametrize(
    "text", ["1.2.10", "12", "2024", "1/2", "10.0.0.1", "May", "market 12, 2020", "3:15"]
)
def test_other_text_is_no_date(text):
    assert not is_date(text)


@pytest.mark.parametrize("texts", [["01/02/2024", "01/03/2024"], ["13/01/2024", "01/14/2024"]])
def test_an_order_that_the_column_does_not_show_is_never_guessed(texts):
    with pytest.raises(UnclearDate):
        parse_dates(pd.Series(texts))


def test_a_served_model_takes_the_order_from_its_settings_and_names_an_unfit_cell():
    def served(*cells, day_first=None):
        table = restore_types(pd.DataFrame({"day": cells}), {"day": "datetime64[us]"}, day_first)
        return table.day.dt.strftime("%m-%d").fillna("").tolist()

    assert served("2024-02-01", "", None, "31/01/2024") == ["02-01", "", "", "01-31"]
    assert served("01/02/2024", day_first=True) + served("01/02/2024", day_first=False) == ["02-01", "01-02"]
    with pytest.raises(
        ValueError, match="01/02/2024 in the column day could have the day or the month first"
    ):
        served("01/02/2024")
    with pytest.raises(ValueError, match="Row 1 has '2024-02-30' in the column day, which should be a date"):
        served("2024-02-01", "2024-02-30")
