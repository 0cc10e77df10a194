import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import fuzzer
from corpus.store import Store
from fuzzer.record import Record
from fuzzer.record.migration import migrated
from fuzzer.targets.signatures import UNRECORDED

RELEASED = Path(__file__).parents[1] / "stored" / "v1"


def test_the_record_holds_all_that_a_search_stores(faulty):
    options = {"objective": "misclassification", "epsilon": 0.01}
    summary = fuzzer.run(**faulty, **options, executions=200)
    with Store(summary.directory) as store:
        stored, record = store.meta(), Record.of(store)
        assert migrated(store) == stored
    del stored["row_format"]  # The store's own.
    assert json.loads(json.dumps(record.to_json())) == stored
    assert replace(record, steps=0).changes_from(record) == {"steps": 0}


def test_a_released_record_gains_what_it_lacked():
    with Store(RELEASED / "campaign") as store:
        stored, record, findings = store.meta(), Record.of(store), store.findings()
    assert not {"payoff", "ended_by"} & stored.keys()
    assert (record.settings.signature, record.ended_by) == (UNRECORDED, "done")
    payoff = record.payoff.items()
    assert {stage: each["executions"] for stage, each in payoff} == stored["stages"]
    found = Counter({stage: each["findings"] for stage, each in payoff})
    assert found == Counter(each.stage for each in findings)
