"""Which columns the trees get, how they are fitted, and what they answer, with no flow around them."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from made_tables import as_classes, made_sales, prepared_table
from support import warnings
from trainshed.config.loading import load_config
from trainshed.data.prepared import reader_settings
from trainshed.engines.planning import plan_plain
from trainshed.engines.run import Run
from trainshed.errors import InputError
from trainshed.events import Progress, SourceNote, listening
from trainshed.problems.defaults.train import open_split
from trainshed.problems.tables.train import fit
from trainshed.serving.columns import restore_types
from trainshed.serving.tables import TREES, load

SALES = made_sales()
NOISE = np.random.default_rng(1).uniform(1, 100, len(SALES)).round(1)


class Killed(Exception):
    pass


@pytest.fixture(scope="module")
def config():
    overrides = ["data.source=.", "data.target=sales", "model.learning_rate=0.2", "model.patience=10"]
    return load_config("train/table", [*overrides, "train.checkpoint_seconds=0"])


@pytest.fixture
def fitted(config, tmp_path):
    def fitted(table, threads=1, checkpoints=None, options=None, **settings):
        dataset, folder = prepared_table(table, tmp_path, **settings), Path(tempfile.mkdtemp(dir=tmp_path))
        model = config.model.model_copy(update={"options": config.model.options | (options or {})})
        train = config.train if checkpoints else config.train.model_copy(update={"checkpoint_seconds": 60})
        checkpoints = checkpoints or folder / "saved"
        run = Run(dataset, plan_plain(), model, train, 0, folder, checkpoints, "sales", dataset.classes)
        with threadpool_limits(threads):  # Threads that wait for each other crawl beside other tests.
            fit(open_split(dataset, "train"), open_split(dataset, "val"), run)
        return run

    return fitted


def error_of(run):
    test = open_split(run.dataset, "test")
    return np.sqrt(np.mean((load(run.model_dir)(test) - test.sales) ** 2))


def test_ids_are_left_out_with_a_note_and_each_columns_kind_is_said(tmp_path, heard):
    random, rows = np.random.default_rng(0), len(SALES)
    table = SALES.assign(
        number=np.arange(rows) + 7,
        order_id=random.choice(10**7, rows, replace=False),
        email=[f"{row}@example.org" for row in range(rows)],
        shop_id=random.integers(0, 50, rows),
        weight=random.choice(10**7, rows, replace=False),
    )
    kept = ["day", "price", "shop", "rain", "shop_id", "weight"]
    assert list(reader_settings(prepared_table(table, tmp_path))["columns"]) == kept
    assert [event.text for event in heard if isinstance(event, SourceNote)][1:] == [
        "left out as ids (data.keep overrides that): number, order_id",
        "left out as ids or free text (data.keep overrides that): email",
        "the task is regression (data.task overrides that), from dates: day; "
        "numbers: price, rain, shop_id, weight; categories: shop",
    ]
    assert list(reader_settings(prepared_table(pd.concat([table] * 2), tmp_path))["columns"]) == kept
    others = reader_settings(prepared_table(table, tmp_path, keep="number", group_by="shop_id"))["columns"]
    assert ("number" in others, "shop_id" in others) == (True, False)


def test_the_trees_learn_from_each_kind_of_column_and_no_leak_is_reported(fitted, heard):
    assert error_of(fitted(SALES)) < 11  # The noise is 8. Without the weekday it would be 16.
    assert warnings(heard) == ""


def test_the_number_of_cores_changes_no_tree(fitted):
    one, two = (
        (fitted(SALES, threads, options={"max_trees": 5}).model_dir / TREES).read_text() for threads in (1, 2)
    )
    assert one == two


def test_validation_predictions_come_from_trees_that_have_not_seen_those_rows(fitted):
    run = fitted(SALES.assign(sales=NOISE), options={"min_data_in_leaf": 1, "learning_rate": 1})
    val = open_split(run.dataset, "val")
    ranked_by, served = (
        np.mean((each - val.sales) ** 2) for each in (run.outcome.val_outputs[:, 0], load(run.model_dir)(val))
    )
    assert served < ranked_by


@pytest.mark.parametrize("classes", [["busy", "quiet"], ["1", "2", "10"]])
def test_a_new_or_empty_category_is_answered_and_spaces_do_not_count(fitted, classes):
    run = fitted(SALES.assign(sales=pd.qcut(SALES.sales, len(classes), classes)), task="classification")
    rows = pd.concat([SALES[:1]] * 4).assign(shop=["north", " north ", "unheard of", None], price=27.0)
    answers = load(run.model_dir)(rows)
    assert (list(answers), answers.sum(axis=1).tolist()) == (classes, pytest.approx([1] * 4))
    assert answers.iloc[0].equals(answers.iloc[1]) and not answers.iloc[0].equals(answers.iloc[2])
    assert load(run.model_dir)(rows[:0]).shape == (0, len(classes))


def test_codes_without_their_zeros_and_booleans_with_gaps_get_the_same_answers(fitted):
    table = SALES.assign(
        shop=SALES.shop.map({"north": "0107", "south": "20", "Côte": "003"}),
        rain=(SALES.rain > 2).mask(SALES.rain.isna()),
    )
    run = fitted(table, options={"max_trees": 20})
    test, types = open_split(run.dataset, "test"), reader_settings(run.dataset)["columns"]
    sent = test.assign(shop=test.shop.astype(int), rain=test.rain.map({1: "TRUE", 0: False}))
    assert load(run.model_dir)(restore_types(sent, types)).tolist() == load(run.model_dir)(test).tolist()


@pytest.mark.parametrize(
    ("table", "named"),
    [
        (SALES.assign(members=NOISE, guests=SALES.sales - NOISE), "members, guests"),
        (SALES.assign(each=NOISE, count=(SALES.sales / NOISE).round(5)), "each, count"),
        (SALES.assign(with_tax=(SALES.sales * 1.2).round()), "with_tax"),
        (as_classes(SALES).assign(extra_staff=np.where(SALES.sales > 165, NOISE, np.nan)), "extra_staff"),
        (as_classes(SALES).assign(rating=np.where(SALES.sales > 165, "good", "bad")), "rating"),
    ],
)
def test_columns_that_give_the_target_away_are_named(fitted, heard, table, named):
    fitted(table, options={"max_trees": 20})
    assert warnings(heard).startswith(f"sales follows almost exactly from {named}. ")


@pytest.mark.parametrize("stage", [None, "second"])
def test_a_killed_fit_goes_on_from_its_checkpoint(fitted, tmp_path, heard, stage):
    def kill(event):
        if isinstance(event, Progress) and event.done == 9 and bool(event.total) == bool(stage):
            raise Killed

    with pytest.raises(Killed), listening(kill):
        fitted(SALES, checkpoints=tmp_path / "checkpoints")
    run = fitted(SALES, checkpoints=tmp_path / "checkpoints")
    first = next(event for event in heard if isinstance(event, Progress) and event.label == "boosting")
    assert (first.done, bool(first.total)) == (9, bool(stage))
    assert error_of(run) < 11 and run.outcome.val_outputs is not None


@pytest.mark.parametrize(
    ("table", "options", "complaint"),
    [
        (SALES, {"categorical": ["shops"]}, "Did you mean shop?"),
        (as_classes(SALES), {"loss": "l1"}, "is for a regression"),
        (SALES.assign(sales=SALES.sales - 150), {"loss": "poisson"}, "is for counts"),
    ],
)
def test_options_that_do_not_suit_the_table_are_refused(fitted, table, options, complaint):
    with pytest.raises(InputError, match=complaint):
        fitted(table, options=options)
