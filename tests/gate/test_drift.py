"""A table's columns against the champion's profile."""

import gzip

import numpy as np
import pandas as pd
import pytest

from made_tables import as_classes, made_sales, prepared_table
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.gate.data_changes import Changes
from trainshed.gate.drift import ColumnChanges
from trainshed.gate.settings import HoldSettings

OLD, NEW = made_sales(), made_sales(5, first_day=100)


def with_new(**columns):
    return pd.concat([OLD, NEW.assign(**columns)])


@pytest.fixture(scope="module")
def champion(tmp_path_factory):
    return Manifest.read(prepared_table(OLD, tmp_path_factory.mktemp("old")).folder / MANIFEST)


@pytest.fixture
def compared(champion, tmp_path):
    def compared(table, **settings):
        dataset = prepared_table(table, tmp_path, **settings)
        return ColumnChanges(Changes(champion, Manifest.read(dataset.folder / MANIFEST)), dataset)

    return compared


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (OLD.drop(columns="rain"), "rain has vanished"),
        (OLD.assign(price=OLD.price.map("{} each".format)), "price held numbers, and now holds text"),
        (OLD.assign(day=OLD.day.dt.day_of_year), "day held dates, and now holds numbers"),
        (OLD.assign(shop=None), "shop is empty in 600 of the 600 new rows, and was in 0%"),
        (with_new(rain=None), "rain is empty in 30 of the 30 new rows"),
        (with_new(price=0), "price is 0 in all of the 30 new rows"),
        (OLD.assign(price=OLD.price * 100), "price has jumped in scale: 600 of the 600"),
        (with_new(price=NEW.price * 100), "price has jumped in scale: 30 of the 30"),
        (with_new(price=NEW.price.mask(NEW.index < 8, NEW.price * 100)), "price has jumped in scale: 8 of"),
        (with_new(price=-9999), "price has jumped in scale: 30 of the 30 new values are about -9,999"),
        (
            with_new(shop=NEW.shop.replace("north", "NORTH")),
            "shop has other spellings of its categories: 'NORTH'",
        ),
        (with_new(sales=NEW.sales / 1000), "sales has jumped in scale"),
    ],
)
def test_a_broken_column_holds_the_version_also_if_only_the_new_rows_have_it(compared, table, reason):
    [found] = compared(table).reasons_to_hold(HoldSettings())
    assert found.startswith(f"the column {reason}")


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (with_new(price=NEW.price * 2, shop="a new one"), {}),
        (with_new(price=0.8, rain=60), {}),  # One value for a whole day.
        (with_new(price=np.linspace(-6, 6, 30)), {}),
        (OLD.assign(wind=1.5), {}),
        (OLD, {"ignore": "rain"}),
        *((pd.concat([OLD, made_sales(days, days, 100)]), {}) for days in (1, 2, 4, 8, 50)),
    ],
)
def test_ordinary_changes_hold_nothing(compared, table, settings):
    assert compared(table, **settings).reasons_to_hold(HoldSettings()) == []


def test_the_thresholds_can_be_lifted(compared):
    changes = compared(with_new(price=NEW.price * 100, rain=None))
    assert len(changes.reasons_to_hold(HoldSettings())) == 2
    assert changes.reasons_to_hold(HoldSettings(max_removed=1, max_scale_change=1000)) == []


def test_drift_is_found_in_the_columns_that_have_it_and_is_plotted(compared, tmp_path):
    later = made_sales(40, first_day=100)
    assert not any(each.is_significant for each in compared(pd.concat([OLD, later])).drift())
    changes = compared(pd.concat([OLD, later.assign(price=later.price + 15, shop="north")]))
    assert {each.column for each in changes.drift() if each.is_significant} == {"price", "shop"}
    changes.plot(changes.drift(), tmp_path / "drift.png")
    assert (tmp_path / "drift.png").read_bytes().startswith(b"\x89PNG")


def test_the_profile_names_no_category(tmp_path):
    stored = gzip.decompress((prepared_table(as_classes(OLD), tmp_path).folder / MANIFEST).read_bytes())
    assert b'"shop"' in stored and b"north" not in stored
