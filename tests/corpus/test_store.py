import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from corpus.entries import NO_ENTRY, Entries
from corpus.schema import FORMAT_VERSION, Finding
from corpus.store import DATABASE, Store, StoreError

SEEDS = {"image": np.float16([[[1, -0.0]], [[3, 4]]]), "label": np.int64([2**60 + 1, 5])}
FIRST = Entries(
    0,
    "seed",
    np.arange(2),
    np.full(2, NO_ENTRY),
    SEEDS,
    np.ones((2, 3), "f"),
    np.ones((2, 1)),
    np.arange(2),
)
SECOND = replace(FIRST, step=4, stage="noise", parents=np.array([1, 0]), ids=np.array([2, 3]))
FINDING = Finding(
    "ab",
    1,
    "Log",
    7,
    0.5,
    0,
    "noise",
    2.0,
    {"a": 1},
    {"b": "c"},
    {k: v[0] for k, v in SEEDS.items()},
)


@pytest.fixture
def folder(tmp_path):
    with Store.create(tmp_path / "run", SEEDS, {"note": "é"}) as store:
        store.commit({"steps": 5}, {"picks": np.arange(3)}, [FIRST, SECOND], [FINDING])
    return tmp_path / "run"


def test_everything_comes_back_exactly(folder):
    with Store(folder) as store:
        assert store.meta().items() >= {"note": "é", "steps": 5}.items()
        np.testing.assert_equal(store.state(), {"picks": np.arange(3)})
        assert {k: v.tobytes() for k, v in store.seeds().items()} == {
            k: v.tobytes() for k, v in SEEDS.items()
        }
        _, second = store.entries()
        np.testing.assert_equal(vars(second), vars(SECOND))
        np.testing.assert_equal(vars(store.findings()[0]), vars(FINDING))


def test_a_failed_commit_leaves_nothing_behind(folder):
    with Store(folder, write=True) as store:
        with pytest.raises(KeyError):
            store.commit(
                {"steps": 6},
                {},
                [replace(SECOND, step=5, ids=np.array([4, 5]))],
                [replace(FINDING, inputs={})],
            )
        assert store.meta()["steps"] == 5 and len(list(store.entries())) == 2


def test_one_writer_and_many_readers(folder):
    with Store(folder, write=True) as writer, Store(folder) as reader:
        with pytest.raises(StoreError, match="in use"):
            Store(folder, write=True)
        writer.commit({"steps": 6})
        assert reader.meta()["steps"] == 5
    with Store(folder, write=True) as again:
        assert again.meta()["steps"] == 6


def test_a_campaign_is_never_created_twice(folder):
    with pytest.raises(StoreError, match="already holds"):
        Store.create(folder, SEEDS, {})


def make_newer(path):
    db = sqlite3.connect(path)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    db.close()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (make_newer, "upgrade modelfuzz"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_text("not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(b""), "not a modelfuzz campaign"),
    ],
)
def test_an_unreadable_store_is_named_and_left_untouched(folder, spoil, message):
    spoil(folder / DATABASE)
    before = (folder / DATABASE).read_bytes()
    with pytest.raises(StoreError, match=message), Store(folder, write=True) as store:
        store.findings()
    assert (folder / DATABASE).read_bytes() == before
