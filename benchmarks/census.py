"""The Adult census table, and pipelines for it as a user would build them.

The table is Becker and Kohavi's (UCI Machine Learning Repository, CC BY 4.0). Save `adult.data` as
a CSV with `COLUMNS` as its header, no spaces after the commas and each "?" left empty, and name it
in FUZZ_CENSUS.
"""

import os
import sys

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

COLUMNS = (
    "age,workclass,fnlwgt,education,education_num,marital_status,occupation,relationship,race,sex,"
    "capital_gain,capital_loss,hours_per_week,native_country,income"
)
AMOUNTS = ["fnlwgt", "capital_gain", "capital_loss"]
COUNTS = ["age", "education_num", "hours_per_week"]


def census_path():
    return os.environ.get("FUZZ_CENSUS") or sys.exit("Set FUZZ_CENSUS, as census.py describes.")


def table(path=None):
    """The 14 columns, and whether each person earns over $50,000."""
    rows = pd.read_csv(path or census_path())
    return rows, rows.pop("income").eq(">50K").astype(int)


def pipeline(last, is_sparse=False):
    """Impute, take logarithms, scale and one-hot encode, and then run `last`."""
    amounts = make_pipeline(
        SimpleImputer(strategy="median"),
        FunctionTransformer(np.log1p, feature_names_out="one-to-one"),
        StandardScaler(),
    )
    words = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    columns = make_column_transformer(
        (amounts, AMOUNTS),
        (StandardScaler(), COUNTS),
        remainder=words,
        sparse_threshold=float(is_sparse),
    )
    return make_pipeline(columns, last)
