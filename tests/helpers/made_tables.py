"""Made-up tables: a shop's sales by day, and messages that each name a colour."""

import functools

import numpy as np
import pandas as pd

from made_questions import FILLER
from support import prepared_by
from trainshed.problems.defaults.data import prepare
from trainshed.problems.tables.data import features
from trainshed.problems.tables.settings import Data


def made_sales(days=100, seed=0, first_day=0):
    """Six rows a day. `sales` follows from the price, the shop and the weekend, and `busy` from `sales`."""
    random, count = np.random.default_rng([seed, first_day]), 6 * days
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(first_day + np.arange(count) // 6, "D")
    price, shop = random.uniform(5, 50, count).round(2), random.choice(["north", "south", "Côte"], count)
    sales = 200 - 2 * price + 40 * (shop == "north") + 30 * (day.day_of_week > 4) + random.normal(0, 8, count)
    rain = pd.Series(random.exponential(3, count).round(1)).mask(random.random(count) < 0.1)
    return pd.DataFrame({"day": day, "price": price, "shop": shop, "rain": rain, "sales": sales.round(1)})


def as_classes(sales):
    return sales.assign(sales=np.where(sales.sales > 165, "busy", "quiet"))


def made_messages(count, seed=0):
    random = np.random.default_rng(seed)
    colours = random.choice(["red", "green", "blue"], count)
    texts = [f"{' '.join(random.choice(FILLER, 6))} the boat is {colour}." for colour in colours]
    return pd.DataFrame({"id": range(count), "message": texts, "colour": colours})


def prepared_table(table, folder, **settings):
    """What `train/table` makes of it."""
    table.to_csv(folder / "table.csv", index=False)
    given = {"problem": "trainshed.tables", "source": str(folder / "table.csv"), "target": "sales"}
    return prepared_by(functools.partial(prepare, features=features), Data(**given | settings), folder)
