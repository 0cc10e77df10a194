"""Whatever the mutators do, the model sees only what the spec allows."""

import numpy as np
import pytest

import fuzzer

TABLE = [
    {"name": "age", "type": "int", "lower": 18, "upper": 90},
    {"name": "income", "type": "float", "lower": 0, "upper": 1e6, "missing": True},
    {"name": "home", "type": "category", "values": ["RENT", "OWN", "OTHER"]},
    {"name": "zip", "values": [98001, 98199]},
    {"name": "sex", "type": "int", "lower": 0, "upper": 1, "frozen": True},
    *({"name": colour, "one_hot": "colour"} for colour in ("red", "green", "blue")),
]
TOKENS = [
    {
        "name": "ids",
        "type": "tokens",
        "vocabulary": 200,
        "protected": [101, 102],
        "min_length": 3,
        "max_length": 7,
    },
    {"name": "mask", "derived_from": "ids"},
    {"name": "count", "derived_from": "ids", "rule": "length"},
]


def watch(entries, **options):
    """Everything that the model is called with."""
    calls = []

    def model(*given, **named):
        calls.append(named or given[0])
        first = next(iter(named.values())) if named else given[0]
        return np.ones(len(first))

    fuzzer.run(model, spec={"input": entries}, **{"executions": 6000} | options)
    return calls


def test_every_row_of_a_table_is_valid_and_every_freedom_is_used():
    pd = pytest.importorskip("pandas")
    seed = pd.DataFrame([[30, 5e4, "OWN", 98001, 1, 1, 0, 0]], columns=[e["name"] for e in TABLE])
    rows = pd.concat(watch(TABLE, seeds=seed))
    assert set(rows["age"]) <= set(range(18, 91)) and {18, 90} <= set(rows["age"])
    assert rows["income"].isna().any() and (rows["income"].min(), rows["income"].max()) == (0, 1e6)
    assert set(rows["home"]) == {"RENT", "OWN", "OTHER"} and set(rows["zip"]) == {98001, 98199}
    assert set(rows["sex"]) == {1}
    assert set(map(tuple, rows[["red", "green", "blue"]].to_numpy())) == {
        (1, 0, 0),
        (0, 1, 0),
        (0, 0, 1),
    }
    near = pd.concat(watch(TABLE, seeds=seed, epsilon=5, freeze="HOME"))
    assert set(near["age"]) == set(range(25, 36)) and set(near["home"]) == {"OWN"}


def test_seeds_drawn_from_a_spec_are_valid():
    rows = watch(TABLE, executions=32)[-1]
    assert len(rows) == 32 and (rows[["red", "green", "blue"]].sum(axis=1) == 1).all()
    assert rows["age"].between(18, 90).all() and rows["age"].nunique() > 10


@pytest.mark.parametrize("left", [False, True])
def test_every_sequence_is_valid_and_its_mask_follows(left):
    seeds = np.array([[101, 5, 6, 102, 0, 0, 0, 0], [101, 9, 102, 7, 102, 0, 0, 0]])
    rolled = np.array([np.roll(r, left * (r == 0).sum()) for r in seeds])
    calls = watch(TOKENS, seeds={"ids": rolled}, fixed_size=True)
    ids, mask, count = (
        np.concatenate([call[name] for call in calls]) for name in ("ids", "mask", "count")
    )
    assert (mask == (ids != 0)).all() and (count == mask.sum(axis=1)).all()
    assert set(count) == {3, 4, 5, 6, 7} and ids.min() == 0 and 150 < ids.max() < 200
    assert (np.diff(mask) * (1 if left else -1) >= 0).all()
    for row in ids:
        tokens = row[row != 0].tolist()
        assert (
            (tokens[0], tokens[-1]) == (101, 102)
            and tokens.count(101) == 1
            and tokens.count(102) <= 2
        )


def test_text_keeps_to_its_alphabet_and_lengths():
    entry = {"name": "text", "type": "text", "vocabulary": "ab é", "min_length": 2, "max_length": 9}
    texts = [text for call in watch([entry], seeds=["ab ba"]) for text in call]
    assert set("".join(texts)) == set("ab é") and set(map(len, texts)) == set(range(2, 10))


def test_each_channel_keeps_its_own_range():
    entry = {"name": "x", "shape": [3, 8, 8], "lower": [0, 1, 2], "upper": [0.5, 1.5, 2.5]}
    rows = np.concatenate(watch([entry]))
    assert rows.min(axis=(0, 2, 3)).tolist() == [0, 1, 2] and rows.max(axis=(0, 2, 3)).tolist() == [
        0.5,
        1.5,
        2.5,
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"frozn": True}, "Did you mean 'frozen'"),
        ({"lower": "0"}, "lower is '0'"),
        ({"type": "real"}, "must be one of"),
        ({"upper": None}, "no range to draw"),
        ({"lower": 5}, "not a range"),
    ],
)
def test_a_wrong_spec_is_refused_by_its_cause(entry, message):
    with pytest.raises(fuzzer.InputError, match=message):
        watch([{"name": "a", "lower": 0, "upper": 1} | entry])
