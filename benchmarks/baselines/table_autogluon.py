"""AutoGluon's tree models: `table_autogluon.py FOLDER TARGET`. Run it with a Python that has AutoGluon."""

import json
import sys
import tempfile

import pandas as pd
from autogluon.tabular import TabularPredictor
from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config

train, test = (pd.read_csv(f"{sys.argv[1]}/{name}.csv") for name in ("train", "test"))
trees = {name: get_hyperparameter_config("default")[name] for name in ("GBM", "CAT", "XGB", "RF", "XT")}
with tempfile.TemporaryDirectory() as folder:
    scores = TabularPredictor(sys.argv[2], path=folder).fit(train, hyperparameters=trees).evaluate(test)
if "accuracy" in scores:
    print(json.dumps({"test_accuracy": scores["accuracy"], "test_auc": scores["roc_auc"]}))
else:
    print(json.dumps({"test_rmse": -scores["root_mean_squared_error"]}))
