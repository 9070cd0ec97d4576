"""A database as the source."""

import sqlite3
from contextlib import closing

import pytest
from pydantic import ValidationError

from made_tables import made_sales, prepared_table
from trainshed.data.settings import DataSettings
from trainshed.data.sources.fetch import location_digest
from trainshed.errors import InputError

SALES = made_sales().assign(code=lambda table: table.price.map("{:05.0f}".format))
ALL = "select * from sales"


@pytest.fixture
def shop(tmp_path):
    file = tmp_path / "my shop?.db"
    with closing(sqlite3.connect(file)) as connection:
        SALES.to_sql("sales", connection, index=False)
    return file


def digest(source, query=ALL, **settings):
    return location_digest(DataSettings(source=str(source), query=query, **settings).locations()["source"][0])


def test_a_query_gives_the_same_data_as_a_file_of_its_rows(shop, tmp_path):
    query = "select * from sales where shop not like '%:x%' order by price"
    assert (
        prepared_table(SALES, tmp_path, source=str(shop), query=query).digest
        == prepared_table(SALES, tmp_path).digest
    )


def test_it_is_known_by_its_rows_whatever_their_order_or_its_address(shop, monkeypatch):
    monkeypatch.chdir(shop.parent)
    assert digest(shop) == digest("sqlite:///my shop%3F.db", f"{ALL} order by price desc")
    others = [f"{ALL} limit 599", f"{ALL} union all {ALL}", f"{ALL} union all {ALL} union all {ALL}"]
    assert len({digest(shop, query) for query in (ALL, *others)}) == 4


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("select * from sale", "data.query fails in .*no such table: sale"),
        ("select price, price from sales", "two columns called price"),
        (f"{ALL} where price < 0", "gives no rows"),
        ("delete from sales returning *", "readonly"),
    ],
)
def test_a_bad_query_is_refused_and_changes_nothing(shop, tmp_path, query, complaint):
    before = shop.read_bytes()
    with pytest.raises(InputError, match=complaint):
        prepared_table(SALES, tmp_path, source=str(shop), query=query)
    assert shop.read_bytes() == before


def test_a_missing_file_is_not_made_and_a_file_needs_a_query(shop, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        digest(tmp_path / "shpo.db")
    assert not (tmp_path / "shpo.db").exists()
    with pytest.raises(InputError, match=r"is an SQLite database\. Choose its rows"):
        prepared_table(SALES, tmp_path, source=str(shop))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"source": "postgresql://host/shop"}, "each need the other"),
        ({"source": "https://host/shop.csv", "query": ALL}, "each need the other"),
        ({"source": "shop.csv", "test_source": "sqlite:///shop.db"}, "only data.source"),
        ({"source": "postgresql://host:port/shop", "query": ALL}, "should be like postgresql://USER"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        DataSettings(**settings)


@pytest.mark.parametrize("password", ["s3cret", "p@ss/w#rd?x", "a:b c"])
def test_any_password_reaches_the_driver_whole_and_is_never_shown(password):
    from sqlalchemy import make_url

    [place] = DataSettings(source=f"postgres://ann:{password}@127.0.0.1:1/shop", query=ALL).locations()[
        "source"
    ]
    url = make_url(place.text)
    assert (url.drivername, url.password, url.host) == ("postgresql", password, "127.0.0.1")
    assert str(place) == "data.source=postgresql://***@127.0.0.1:1/shop"
