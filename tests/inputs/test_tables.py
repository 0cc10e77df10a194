from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fuzzer
from fuzzer import InputError
from fuzzer.inputs import Entry, InputSpec
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, load_seeds
from fuzzer.inputs.spec import apply_spec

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
        ("net income,home,age\n1,OWN,3,000\n", "line 2 has 4 cells"),
        (CLEAN.replace("64", "old"), "line 4: 'old'"),
        ("net income,home,age\n", "empty"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_or_wrong_table_is_refused_by_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def read_for_a_function(text, **options):
    Path("rows.csv").write_text(text, "utf-8")
    return load_seeds("rows.csv", options.get("labels"), Expectations([], True), Scaling())


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n950;1\n52.000;2\n",
        "a;b\n950;1\n52,000;2\n",
        "a,b\n950,0.5\n52.000,2\n",
        "a\n950\n52.000\n",
        "a\tb\n950\t1\n52.125\t2\n",
        "a;b\nn/a;1\n52.125;2\n1.250;3\n",
        "a;b\n950;1\n1.200.000;2\n",
        "a,b\n950,1\n52,000,2\n",
        "a,b\n950,1\n#DIV/0!,2\n1200,3\n",
        *(
            f'a,b\n,1\n"{cell}",2\n"{cell}",3\n'
            for cell in ("$52,000", "3.5%", "7 %", "12 €", "(1,200)", "52 000", "52'000", "1.5 kg")
        ),
        'a,b\n,1\n"USD 1,200",2\n',
    ],
)
def test_a_formatted_number_is_never_another_number_or_a_category(text):
    with pytest.raises(InputError, match="line 3"):
        read_for_a_function(text)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("a,b\n52.125,1\n950,2\n", 52.125),
        ("a,b\n52.000,1\n1.250,2\n", 52),
        ("a;b\n52.000;0.5\n1.250;2\n", 52),
        ("a;b\n52,125;0,5\n950;2\n", 52.125),
        ("a;b\n52.000;1\n0.125;2\n", 52),
    ],
)
def test_three_decimals_are_read_where_the_file_shows_its_mark(text, first):
    assert read_for_a_function(text).rows["x"][0, 0] == first


def test_codes_with_digits_stay_categories():
    seeds = read_for_a_function("a,b,c\n4K,36 mo,1.2.3\n8K,60 mo,1.4.0\n")
    assert [len(each.codes) for each in seeds.inputs[0].features] == [2, 2, 2]


def test_a_function_is_given_formatted_text_that_its_spec_calls_a_category():
    Path("rows.csv").write_text("rate,age\n3.5%,1\n12%,2\n")
    specs = apply_spec([], {"input": [{"name": "rate", "type": "category"}, {"name": "age"}]})
    seeds = load_seeds("rows.csv", None, Expectations(specs, True), Scaling())
    assert seeds.inputs[0].features[0].codes == ("12%", "3.5%")


def test_a_doubtful_number_matters_only_in_a_column_that_is_used():
    text, spec = "a;price\n1;52.000\n2;950\n", InputSpec("a", "float32", (1,))
    assert read(text, spec).rows["a"].tolist() == [[1], [2]]
    with pytest.raises(InputError, match=r"line 2: '52\.000' in column 'price'"):
        read(text, spec, labels="price")


def test_a_spec_may_describe_only_some_of_the_features_that_a_model_names():
    (laid,) = apply_spec([TABLE], {"input": [{"name": "Age", "lower": 18}]})
    assert [each.lower for each in laid.features] == [None, None, 18]
    assert laid.features[1].codes == FEATURES[1].codes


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_tables_specs_and_texts_read_alike_in_each_of_excels_encodings(encoding):
    Path("rows.csv").write_text("größe;ort\r\n1,5;Köln\r\n2;€ “zone”\r\n", encoding)
    spec = '{"input": [{"name": "größe"}, {"name": "ort", "values": ["€ “zone”", "Köln"]}]}'
    Path("spec.json").write_text(spec, encoding)
    seeds = load_seeds("rows.csv", None, Expectations(apply_spec([], "spec.json")), Scaling())
    assert seeds.rows["x"].tolist() == [[1.5, 1], [2, 0]]
    Path("texts.txt").write_text("é\r\n", encoding)
    texts = load_seeds("texts.txt", None, Expectations([], True), Scaling())
    assert texts.rows["x"][0, :2].tolist() == [ord("é"), 0]


def read_sheets(wanted, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("rows.xlsx")
    return load_seeds("rows.xlsx", None, wanted, Scaling())


def test_a_workbook_reads_like_csv_from_the_sheet_that_has_the_table():
    cells = [["Loans"], [], ["net income", "home", "age"], [1200.5, "OWN", 31], [0.25, "None"]]
    cells += [[], [-7, "RENT", "64"]]
    wanted = Expectations([TABLE])
    seeds = read_sheets(wanted, notes=[["by", "Ana"]], loans=cells)
    np.testing.assert_array_equal(seeds.rows["x"], EXPECTED)
    with pytest.raises(InputError, match="sheets 'train', 'test'"):
        read_sheets(wanted, train=cells, test=cells)
    with pytest.raises(InputError, match="line 8: '#DIV/0!' in column 'age'"):
        read_sheets(wanted, loans=[*cells, [1, "OWN", "#DIV/0!"]])


DAYS = [(day - date(1970, 1, 1)).days for day in (date(2024, 1, 31), date(2023, 2, 1))]


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-01-31", "2023-02-01"),
        ("31/01/2024", "01/02/2023"),
        ("1/31/24", "2/1/23"),
        ("31.01.2024", "01.02.2023"),
        ("31 Jan 2024", "1 Feb 2023"),
        ("2024-01-31T01:00:00+01:00", "2023-02-01 00:00Z"),
    ],
)
def test_a_date_is_the_same_day_however_it_is_written(dates):
    seeds = read_for_a_function("day,n\n{},1\n{},2\nn/a,3\n".format(*dates))
    np.testing.assert_array_equal(seeds.rows["x"][:, 0], [*DAYS, np.nan])


def test_a_workbooks_date_is_a_date():
    cells = [["day", "n"], [date(2024, 1, 31), 1], [date(2023, 2, 1), 2]]
    assert read_sheets(Expectations([], True), rows=cells).rows["x"][:, 0].tolist() == DAYS


@pytest.mark.parametrize("other", ["03/04/2024", "13/01/2024,2\n01/13/2024"])
def test_a_date_that_could_be_two_is_refused(other):
    with pytest.raises(InputError, match=r"line 2: '01/02/2024' .* the day or the month"):
        read_for_a_function(f"day,n\n01/02/2024,1\n{other},2\n")


def test_a_campaign_tries_the_days_between_the_seeds_and_those_of_its_spec():
    def model(rows):
        return np.where((rows.day.dt.month == 2) & (rows.day.dt.day == 29), np.nan, rows.n)

    Path("rows.csv").write_text("day,n\n2024-01-01,1\n2024-02-01,2\n")
    spec = {"input": [{"name": "day", "type": "date", "upper": "2024-03-15"}, {"name": "n"}]}
    result = fuzzer.run(model, seeds="rows.csv", spec=spec, executions=5000, max_findings=1)
    assert result.findings[0].details["input"].startswith("day = 2024-02-29 (was 2024-0")


def test_a_model_that_parses_its_own_dates_is_given_the_files_words():
    given = set()

    def model(rows):
        given.update(rows.day.str.strip())
        return rows.n * 1.0

    Path("rows.csv").write_text("day,n\n31/01/2024,1\n01/02/2024,2\n")
    assert not fuzzer.run(model, seeds="rows.csv", executions=300).findings
    assert given == {"31/01/2024", "01/02/2024"}
