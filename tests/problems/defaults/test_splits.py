"""How a table's rows are split: by time, within a window, and when they are equal."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from made_tables import made_sales, prepared_table
from support import warnings
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.errors import InputError
from trainshed.gate.data_changes import Changes
from trainshed.gate.settings import HoldSettings
from trainshed.problems.defaults.train import open_split
from trainshed.records import SPLITS

SALES = made_sales()


def days_of(dataset):
    return [open_split(dataset, split).day.dt.day_of_year.tolist() for split in SPLITS]


def manifest_of(dataset):
    return Manifest.read(dataset.folder / MANIFEST)


def few_values(count, seed=0):
    """Eight different rows of inputs, of which `a` mostly gives the class."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.choice(["yes", "no"], (count, 3)), columns=["a", "b", "c"])
    return table.assign(sales=np.where((table.a == "yes") ^ (random.random(count) < 0.1), "high", "low"))


def test_the_oldest_rows_train_and_the_newest_test_whatever_the_files_order(tmp_path):
    train, val, test = days_of(prepared_table(SALES.sample(frac=1, random_state=0), tmp_path, time="day"))
    assert train + val + test == sorted(SALES.day.dt.day_of_year)
    assert (train[-1], val[0], val[-1], test[0]) == (70, 71, 80, 81)


def test_a_window_keeps_the_recent_rows_and_a_given_test_split_stays(tmp_path):
    train, _, test = days_of(prepared_table(SALES, tmp_path, time="day", window="10 weeks"))
    assert (train[0], test[-1]) == (31, 100)
    given = SALES.assign(split=np.where(SALES.index < 60, "test", "train"))
    train, val, test = days_of(prepared_table(given, tmp_path, time="day"))
    assert (test[-1], train[0], val[0]) == (10, 11, 92)
    numbered = SALES.assign(day=SALES.day.dt.day_of_year)
    assert open_split(prepared_table(numbered, tmp_path, time="day", window=50), "train").day.min() == 51


def test_the_gate_resamples_whole_days_if_there_are_enough(tmp_path):
    for days, groups in ((200, 40), (100, 120)):
        test = manifest_of(prepared_table(made_sales(days), tmp_path, time="day")).used_in("test")
        assert len({row.group for row in test}) == groups


def test_rows_with_no_time_are_left_out_with_a_warning(tmp_path, heard):
    dataset = prepared_table(SALES.assign(day=SALES.day.mask(SALES.index < 3)), tmp_path, time="day")
    assert (sum(dataset.sizes.values()), "3 row(s) have no day" in warnings(heard)) == (597, True)


@pytest.mark.parametrize(
    ("table", "settings", "complaint"),
    [
        (SALES, {"time": "shop"}, "data.time=shop should hold dates.* line 2 has '"),
        (SALES, {"time": "Day"}, "no column Day, which data.time names. Did you mean day?"),
        (SALES[:6], {"time": "day", "task": "regression"}, "too few different times"),
        (SALES, {"time": "day", "window": "30"}, "should be a length of time"),
        (SALES, {"time": "day", "window": "6m"}, "should be like 48h"),
        (
            SALES.assign(day=SALES.day.mask(SALES.index == 5, "2052-01-01")),
            {"time": "day", "window": "2y"},
            "newest is of 2052-01-01, at table.csv, line 7",
        ),
        (SALES, {"window": "6mo"}, "needs data.time"),
        (SALES, {"target": "day"}, "The target day holds dates"),
    ],
)
def test_a_time_that_cannot_split_is_refused_with_the_cause(tmp_path, table, settings, complaint):
    with pytest.raises((InputError, ValidationError), match=complaint):
        prepared_table(table, tmp_path, **settings)


def test_rows_that_are_equal_by_chance_are_split_and_scored_singly(tmp_path, heard):
    dataset = prepared_table(few_values(1000), tmp_path)
    assert dataset.sizes["test"] == pytest.approx(200, abs=40)
    assert [len(open_split(dataset, split)[["a", "b", "c"]].drop_duplicates()) for split in SPLITS] == [8] * 3
    few_values(300, seed=1).to_csv(tmp_path / "test.csv", index=False)
    given = prepared_table(few_values(1000), tmp_path, test_source=str(tmp_path / "test.csv"))
    assert (given.sizes["test"], warnings(heard)) == (300, "")


@pytest.mark.parametrize(
    "table", [SALES, SALES[["price", "sales"]], few_values(600).assign(sales=np.arange(600) ** 1.5)]
)
def test_a_table_that_was_appended_twice_keeps_each_copy_with_its_original(tmp_path, table):
    dataset = prepared_table(pd.concat([table, table]), tmp_path)
    train, test = (open_split(dataset, split) for split in ("train", "test"))
    assert len(test) > 100 and train.merge(test).empty


def test_among_equal_rows_new_ones_are_added_and_flipped_labels_are_relabelled(tmp_path):
    table = few_values(1000)
    before = manifest_of(prepared_table(table, tmp_path))
    grown = Changes(before, manifest_of(prepared_table(pd.concat([few_values(50, 1), table]), tmp_path)))
    assert grown.total().describe() == "50 added, 0 removed, 0 relabelled"
    flipped = table.assign(sales=table.sales.map({"high": "low", "low": "high"}))
    changes = Changes(before, manifest_of(prepared_table(flipped, tmp_path)))
    assert (len(changes.added), len(changes.removed)) == (0, 0)
    assert "have changed label" in changes.reasons_to_hold(HoldSettings())[0]
