from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fuzzer import InputError
from fuzzer.inputs import Entry, InputSpec
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, load_seeds

FEATURES = (Entry("net income"), Entry("home", codes=("RENT", "None", "OWN")), Entry("age"))
TABLE = InputSpec("x", "float64", (3,), features=FEATURES)
CLEAN = "net income,home,age\n1200.5,OWN,31\n0.25,None,\n-7,RENT,64\n"
EXPECTED = [[1200.5, 2, 31], [0.25, 1, np.nan], [-7, 0, 64]]


def read(text, *specs, labels=None):
    Path("rows.csv").write_bytes(text.encode())
    return load_seeds("rows.csv", labels, Expectations(specs or [TABLE]), Scaling())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        CLEAN.replace("net income", "Net_Income"),
        CLEAN.replace("None,", "None,NA"),
        "\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"),
        "Loans, as of May\n\n" + CLEAN,
        "Loans,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.partition("\n")[0] + "\n" + CLEAN.partition("\n")[2].replace("\n", ",\n"),
        "id,age,home,net income\nA,31,OWN,1200.5\nB,,None,0.25\nC,64,RENT,-7\n",
    ],
)
def test_tables_as_people_save_them_read_like_clean_ones(text):
    np.testing.assert_array_equal(read(text).rows["x"], EXPECTED)


def test_parquet_reads_like_csv():
    Path("clean.csv").write_text(CLEAN)
    pd.read_csv("clean.csv", keep_default_na=False, na_values=[""]).to_parquet("rows.parquet")
    seeds = load_seeds("rows.parquet", None, Expectations([TABLE]), Scaling())
    np.testing.assert_array_equal(seeds.rows["x"], EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("age", "years"), "no column 'age'"),
        (CLEAN.replace("home", "age"), "2 columns called"),
        (CLEAN.replace("1200.5", '"1,200"'), "line 2: '1,200' in column 'net income'"),
        (CLEAN.replace("1200.5", "1,200.5"), "line 2"),
        ("net income;home;age\n1.200;OWN;31,5\n", "line 2: '1.200'"),
        (CLEAN.replace("64", "old"), "line 4: 'old'"),
        ("net income,home,age\n", "empty"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_or_wrong_table_is_refused_by_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("head", ["", "a,b\n", "Results\n\na,b\n", "Results,\na,b\n"])
def test_columns_go_by_position_when_the_model_names_none(head):
    assert read(head + "1,2\n3,4\n", InputSpec("x", "float32", (2,))).rows["x"].tolist() == [
        [1, 2],
        [3, 4],
    ]


def test_an_extra_column_is_never_guessed_away():
    spec = InputSpec("x", "float32", (2,))
    with pytest.raises(InputError, match="3 columns"):
        read("y,a,b\n0,1,2\n", spec)
    seeds = read("y,a,b\n0,1,2\n", spec, labels="Y")
    assert seeds.rows["x"].tolist() == [[1, 2]] and seeds.labels.tolist() == [0]


def test_columns_feed_the_inputs_of_their_names():
    specs = InputSpec("b", "int64", (1,)), InputSpec("a", "float32", ())
    np.testing.assert_equal(read("a,b\n1.5,2\n", *specs).rows, {"b": [[2]], "a": [1.5]})
