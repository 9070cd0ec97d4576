"""Writes the three examples' tables. All their rows are made up."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
COMPLAINTS = {
    "billing": ["I was charged twice", "my invoice is wrong", "the refund has not come", "the price went up"],
    "delivery": [
        "the parcel is late",
        "the box came damaged",
        "tracking shows nothing",
        "an item is missing",
    ],
    "login": ["my password fails", "I cannot sign in", "the reset link has expired", "my account is locked"],
}
REMARKS = ["please help", "it is urgent", "thanks", "this is the second time", "I like the new app"]


def customers(random, count=1500):
    plan = random.choice(["basic", "family", "business"], count, p=[0.5, 0.3, 0.2])
    months, calls = random.integers(1, 72, count), random.poisson(1.5, count)
    fee = (
        pd.Series(plan).map({"basic": 20, "family": 45, "business": 80}) + random.normal(0, 6, count)
    ).round(2)
    risk = 0.9 * calls - 0.05 * months + 1.2 * (plan == "basic") + 1.5 * (months < 6) - 1.6
    churned = np.where(random.logistic(size=count) < risk, "yes", "no")
    columns = {"plan": plan, "months": months, "fee": fee.mask(random.random(count) < 0.03), "calls": calls}
    return pd.DataFrame({"id": range(1, count + 1), **columns, "churned": churned})


def houses(random, count=800):
    area, year = random.integers(40, 250, count), random.integers(1920, 2025, count)
    outside, glazing = random.normal(2, 6, count).round(1), random.integers(1, 4, count)
    load = area * (20 - outside) * (2.6 - (year - 1920) / 80 - 0.2 * glazing) / 1000
    columns = {"area": area, "year": year, "outside": outside, "glazing": glazing}
    return pd.DataFrame(columns | {"load_kw": (load + random.normal(0, 0.2, count)).clip(0).round(2)})


def tickets(random, count=600):
    tags = pd.DataFrame(random.random((count, len(COMPLAINTS))) < 0.35, columns=list(COMPLAINTS))
    texts = []
    for _, row in tags.iterrows():
        parts = [random.choice(COMPLAINTS[tag]) for tag in COMPLAINTS if row[tag] and random.random() < 0.95]
        texts.append(f"Order {random.integers(1000, 9999)}: {', '.join([*parts, random.choice(REMARKS)])}")
    return pd.DataFrame({"text": texts}).join(tags.astype(int))


if __name__ == "__main__":
    for folder, make in {"churn": customers, "heating": houses, "tickets": tickets}.items():
        make(np.random.default_rng(0)).to_csv(HERE / folder / f"{make.__name__}.csv", index=False)
