"""Predicts each month of 2012 with scikit-learn's trees: `bike_monthly.py hour.csv once|monthly`."""

import json
import sys

import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

hours = pd.read_csv(sys.argv[1])
inputs, errors = hours.drop(columns=["instant", "dteday", "casual", "registered", "cnt"]), []
for month in range(1, 13):
    if month == 1 or sys.argv[2] == "monthly":
        known = hours.dteday < f"2012-{month:02}"
        model = HistGradientBoostingRegressor(random_state=0).fit(inputs[known], hours.cnt[known])
    coming = hours.dteday.str.startswith(f"2012-{month:02}")
    errors.append((hours.cnt[coming] - model.predict(inputs[coming])).abs())
print(json.dumps({"mae": pd.concat(errors).mean()}))
