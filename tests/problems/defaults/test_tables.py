"""The default `prepare` and `read_inputs`: tables as users save them."""

import functools
import json
import unicodedata

import numpy as np
import pandas as pd
import pytest

from support import prepared_by, warnings, write_files
from trainshed.data.manifest import MANIFEST, Manifest
from trainshed.data.prepared import reader_settings
from trainshed.errors import InputError
from trainshed.problems.defaults.data import prepare
from trainshed.problems.defaults.predictor import read_inputs
from trainshed.problems.defaults.settings import Data
from trainshed.problems.defaults.train import open_split
from trainshed.problems.interface import Request


def made_table(count=120, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "price": pd.Series(random.uniform(0, 5000, count).round(2)).mask(random.random(count) < 0.1),
            "rooms": random.integers(1, 6, count),
            "postcode": [f"{code:05}" for code in random.integers(0, 20_000, count)],
            "country": random.choice(["NA", "Côte d'Ivoire", "a, b"], count),
            "day": pd.Timestamp("2023-11-01") + pd.to_timedelta(random.integers(0, 200, count), "D"),
            "discount": random.integers(-30, 30, count) / 100,
            "sold": random.choice(["yes", "no"], count),
        }
    )


TABLE = made_table()
WITH_THOUSANDS = TABLE.assign(price=TABLE.price.map("{:,.2f}".format, na_action="ignore"))
FORMATTED = TABLE.assign(
    price=TABLE.price.map("${:,.2f}".format, na_action="ignore").fillna("-"),
    discount=TABLE.discount.map(lambda part: f"({-part:.0%})" if part < 0 else f"{part:.0%}"),
)
SAVERS = {
    "shuffled.csv": lambda file: TABLE.sample(frac=1, random_state=0).to_csv(file, index=False),
    "index.csv": TABLE.to_csv,
    "bom.csv": lambda file: TABLE.to_csv(file, index=False, encoding="utf-8-sig", lineterminator="\r\n"),
    "german.csv": lambda file: TABLE.to_csv(file, index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "thousands.csv": lambda file: WITH_THOUSANDS.to_csv(file, index=False),
    "r.csv": lambda file: TABLE.to_csv(file, index=False, na_rep="NA"),
    "title.csv": lambda file: file.write_text(f"Sales in May\n\n{TABLE.to_csv(index=False)}"),
    "footer.csv": lambda file: file.write_text(f"{TABLE.to_csv(index=False)}exported on Monday\n"),
    "floats.csv": lambda file: TABLE.astype({"rooms": float}).to_csv(file, index=False),
    "american.csv": lambda file: TABLE.to_csv(file, index=False, date_format="%-m/%-d/%y"),
    "named-months.csv": lambda file: TABLE.to_csv(file, index=False, date_format="%d-%b-%Y"),
    "formatted.csv": lambda file: FORMATTED.to_csv(file, index=False),
    "total.csv": lambda file: file.write_text(f"{TABLE.to_csv(index=False)}Total,,,,,,yes\n"),
    "dates-as-text.parquet": TABLE.assign(day=TABLE.day.astype(str)).to_parquet,
    "mac.csv": lambda file: file.write_text(unicodedata.normalize("NFD", TABLE.to_csv(index=False))),
    "rows.tsv.gz": lambda file: TABLE.to_csv(file, index=False, sep="\t"),
    "rows.parquet": TABLE.to_parquet,
    "rows.jsonl": lambda file: TABLE.to_json(file, orient="records", lines=True, date_format="iso"),
    "rows.xlsx": lambda file: TABLE.to_excel(file, index=False),
}


@pytest.fixture
def prepared(tmp_path):
    def prepared(source=TABLE, read=None, **settings):
        if isinstance(source, pd.DataFrame):
            source.to_csv(tmp_path / "rows.csv", index=False)
        path = tmp_path / ("rows.csv" if isinstance(source, pd.DataFrame) else source)
        data = Data(**{"source": str(path), "target": "sold", **settings})
        return prepared_by(functools.partial(prepare, read=read), data, tmp_path)

    return prepared


def splits_of(dataset):
    return {row.digest: row.split for row in Manifest.read(dataset.folder / MANIFEST).rows}


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_to_save_a_table_gives_the_same_data(prepared, tmp_path, name):
    SAVERS[name](tmp_path / name)
    clean, other = prepared(), prepared(name)
    assert other.digest == clean.digest
    pd.testing.assert_frame_equal(open_split(other, "train"), open_split(clean, "train"))


def test_files_of_other_formats_and_decimal_marks_are_typed_together(prepared, tmp_path):
    (tmp_path / "parts").mkdir()
    TABLE[:50].to_parquet(tmp_path / "parts/a.parquet")
    TABLE[50:80].to_csv(tmp_path / "parts/b.csv", index=False)
    TABLE[80:].to_csv(tmp_path / "parts/c.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    assert prepared("parts").digest == prepared().digest


def test_columns_keep_their_types_and_text_stays_text(prepared):
    train = open_split(dataset := prepared(), "train")
    assert reader_settings(dataset)["columns"] == {
        "price": "float64",
        "rooms": "int64",
        "postcode": "str",
        "country": "str",
        "day": "datetime64[us]",
        "discount": "float64",
    }
    assert (set(train.postcode.str.len()), set(train.country)) == ({5}, set(TABLE.country))
    assert (dataset.task, dataset.classes) == ("classification", ["no", "yes"])


def test_new_rows_a_new_id_or_a_gap_move_no_row_to_another_split(prepared):
    before = splits_of(prepared())
    grown = pd.concat([made_table(40, seed=1).assign(rooms=np.nan), TABLE]).assign(id=range(160))
    assert before.items() <= splits_of(prepared(grown, ignore="id")).items()


def test_new_test_rows_are_no_reason_to_train_and_a_copy_of_a_training_row_is_not_scored(
    prepared, tmp_path, heard
):
    made_table(30, seed=1).to_csv(tmp_path / "one.csv", index=False)
    pd.concat([made_table(30, seed=2), TABLE[:9]]).to_csv(tmp_path / "two.csv", index=False)
    one, two = (prepared(test_source=str(tmp_path / name), val_share=0) for name in ("one.csv", "two.csv"))
    assert (one.fit_digest, two.sizes["test"]) == (two.fit_digest, 30)
    assert "9 test example(s) have a copy in the training data" in warnings(heard)


def test_a_split_column_a_files_name_or_a_group_decides_the_split(prepared, tmp_path):
    dataset = prepared(TABLE.assign(split=["train"] * 100 + ["test"] * 20))
    assert (dataset.sizes["test"], list(open_split(dataset, "train"))) == (20, list(TABLE))
    write_files(
        tmp_path,
        {
            f"both/{name}.csv": rows.to_csv()
            for name, rows in {"train": TABLE[25:], "test": TABLE[:25]}.items()
        },
    )
    assert prepared("both").sizes["test"] == 25
    grouped = prepared(TABLE.assign(**{"owner (id)": np.arange(120) // 4}), group_by="owner (id)")
    train, test = (set(open_split(grouped, split)["owner (id)"]) for split in ("train", "test"))
    assert test and train.isdisjoint(test)


def test_rows_with_no_target_and_stray_text_get_a_warning(prepared, heard):
    odd = TABLE.assign(sold=[1, 0, None, 1] * 30, rooms=["few", *TABLE.rooms[1:]])
    dataset = prepared(odd)
    assert (sum(dataset.sizes.values()), dataset.classes) == (90, ["0", "1"])
    assert open_split(dataset, "train").sold.dtype == "int64"
    assert "30 row(s) have no target" in warnings(heard)
    assert (
        "rooms is read as text, since 1 of its cells are no numbers. The first is 'few', at rows.csv, line 2"
        in warnings(heard)
    )


def test_a_slip_among_many_numbers_or_dates_is_an_empty_cell(prepared, heard):
    first = TABLE.index == 0
    typed = TABLE.assign(
        price=TABLE.price.astype(object).mask(first, "ca. 5"), day=TABLE.day.astype(str).mask(first, "soon")
    )
    assert (
        prepared(typed).digest
        == prepared(TABLE.assign(price=TABLE.price.mask(first), day=TABLE.day.mask(first))).digest
    )
    assert (
        "price are no numbers, and are read as empty. The first is 'ca. 5', at rows.csv, line 2"
        in warnings(heard)
    )
    assert "day are no dates" in warnings(heard)


@pytest.mark.parametrize(
    ("table", "settings", "complaint"),
    [
        (TABLE, {"target": "Sold"}, "has no column Sold, which data.target names. Did you mean sold?"),
        (TABLE, {"ignore": "room"}, "Did you mean rooms?"),
        (TABLE, {"target": "rooms"}, "could be classes or amounts"),
        (TABLE, {"target": "price", "task": "classification"}, "seldom repeat"),
        (TABLE, {"task": "regression"}, "rows.csv, line 2: the target sold is .*, and should be a number"),
        (TABLE, {"target": ["sold", "rooms"]}, "the target rooms is ., and should be 0 or 1"),
        (TABLE[["sold"]], {}, "no column to learn from"),
        (TABLE.assign(price="1,250", discount=0), {}, "whether that comma is a decimal mark"),
        (TABLE.assign(price=["$5", "€6"] * 60), {}, r"price has amounts in \$ and in €"),
        (TABLE.assign(price=["1.5", "2,5"] * 60), {}, "price has both 1.5 and 2,5"),
        (TABLE.assign(day="01/02/2024"), {}, "line 2 has 01/02/2024 in the column day.* data.day_first"),
        (TABLE.rename(columns={"rooms": "price"}), {}, "two columns called price"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(prepared, table, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        prepared(table, **settings)


def test_files_that_read_names_are_known_by_their_content(prepared, tmp_path):
    def read(folder):
        return pd.DataFrame({"file": file, "sold": file.stem[-1] > "4"} for file in sorted(folder.iterdir()))

    for folder in ("here", "there"):
        write_files(tmp_path, {f"{folder}/{folder}{number}.wav": f"sound {number}" for number in range(60)})
    here = prepared("here", read)
    assert prepared("there", read).digest == here.digest
    (tmp_path / "here/here3.wav").write_text("another sound")
    assert prepared("here", read).digest != here.digest
    with pytest.raises(InputError, match="`read` returns list, and should return a DataFrame"):
        prepared("here", lambda folder: [])


def test_the_input_example_is_no_row_and_has_no_rare_value(prepared):
    assert reader_settings(prepared())["example"] is None  # Each postcode is one row's.
    example = reader_settings(prepared(ignore="postcode"))["example"]
    assert example["price"][0] not in set(TABLE.price)
    assert json.dumps(example) and example["country"][0] in set(TABLE.country)
    assert (
        reader_settings(prepared(made_table(900)[["rooms", "country", "sold"]], test_share=0.4, val_share=0))[
            "example"
        ]
        is None
    )


def test_predict_reads_cells_by_the_models_types_and_fails_only_the_faulty_rows(tmp_path):
    write_files(tmp_path, {"new.csv": "code;other;price\n12;a;1.250,5\n007;b;\n3;c;dear\n4;d;5;6\n"})
    metadata = {"task": "regression", "columns": {"price": "float64", "code": "str"}}
    *items, faulty = read_inputs(Request(tmp_path / "new.csv", {}, metadata, tmp_path)).items
    assert [list(item.read().values()) for item in items] == [[1250.5, "12"], [None, "007"], ["dear", "3"]]
    with pytest.raises(InputError, match="line 5 has 4 cells"):
        faulty.read()
    with pytest.raises(InputError, match=r"lacks the column\(s\) size"):
        read_inputs(Request(tmp_path / "new.csv", {}, metadata | {"columns": {"size": "int64"}}, tmp_path))
