import joblib
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier


def features(table):
    return table.astype({"plan": "category"})


def fit(train, val, run):
    model = HistGradientBoostingClassifier(max_depth=run.params["depth"], learning_rate=0.05)
    model.fit(features(train.drop(columns=run.target)), train[run.target])
    joblib.dump(model, run.model_dir / "model.joblib")


def load(model_dir):
    model = joblib.load(model_dir / "model.joblib")
    return lambda table: pd.DataFrame(model.predict_proba(features(table)), columns=model.classes_)
