"""The default `open_split`, which gives `fit` its DataFrames."""

import pandas as pd

from trainshed.data.frames import open_frame
from trainshed.data.prepared import reader_settings
from trainshed.records import Dataset, Split


def open_split(dataset: Dataset, split: Split) -> pd.DataFrame:
    return open_frame(dataset, split).drop(columns=reader_settings(dataset)["ignored"])
