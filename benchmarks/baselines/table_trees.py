"""scikit-learn's boosted trees as they come: `table_trees.py FOLDER TARGET`, with train.csv and test.csv."""

import json
import sys

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error

train, test = (pd.read_csv(f"{sys.argv[1]}/{name}.csv") for name in ("train", "test"))
labels, truth = train.pop(sys.argv[2]), test.pop(sys.argv[2])
categories = {name: "category" for name in train if train[name].dtype.kind == "O"}
train, test = train.astype(categories), test.astype(categories)
if labels.dtype.kind == "O":
    model = HistGradientBoostingClassifier(random_state=0).fit(train, labels)
    auc = roc_auc_score(truth, model.predict_proba(test)[:, 1])
    print(json.dumps({"test_accuracy": model.score(test, truth), "test_auc": auc}))
else:
    model = HistGradientBoostingRegressor(random_state=0).fit(train, labels)
    print(json.dumps({"test_rmse": root_mean_squared_error(truth, model.predict(test))}))
