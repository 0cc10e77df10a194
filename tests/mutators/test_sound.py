"""The changes to sound, as mutators and as relations, on a function of waveforms."""

import base64
import re
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import soundfile

import fuzzer
from fuzzer.objectives.sound_relations import sound_steps
from mutators import built_in_mutators
from mutators.domain import Domain, SoundDomain
from mutators.draws import Draws

TONE = np.sin(np.arange(1, 2001) / 3).astype("f") / 4
ROW = np.pad(TONE, (0, 4000))[None]


def domain(**fields):
    return Domain([SoundDomain("x", (6000,), "float32", -1, 1, rate=8000, **fields)])


def decibels(rows):
    return 10 * np.log10(np.mean(np.square(rows[..., :2000]), axis=-1))


def changed(relation, laps=None):
    return [step.apply({"x": ROW})["x"] for step in sound_steps(relation, domain(), laps)]


def test_each_relation_changes_a_recording_by_its_stated_amount():
    assert [round(*decibels(each) - decibels(ROW)) for each in changed("gain:9")] == [9, -9]
    ratios = [round(*decibels(ROW) - decibels(each - ROW)) for each in changed("noise:20", 2)]
    assert ratios == [20, 14]
    assert changed("clipping:6")[0].max() == pytest.approx(0.125, rel=0.01)
    assert [(each - ROW)[0, 1999:2001].round(3).tolist() for each in changed("offset:0.5")] == [
        [0.5, 0],
        [-0.5, 0],
    ]
    later, earlier = changed("shift:10")
    assert (later[0, 80:2080] == TONE).all() and (earlier[0, :1920] == TONE[80:]).all()
    assert (changed("silence:0.5")[0][0] == np.pad(TONE, (4000, 0))).all()
    assert changed("gain:40")[0].max() == 1


@pytest.mark.parametrize("relation", ["silence:2", "gain:loud", "clipping:-3", "gain:nan"])
def test_a_wrong_amount_is_refused(relation):
    with pytest.raises(fuzzer.InputError, match=f"--relation {relation} "):
        changed(relation)


def test_natural_mutators_leave_the_sound_audible():
    mutators = built_in_mutators(domain(constraint="natural"))
    assert mutators.keys() == {"gain", "noise", "silence", "clipping", "offset", "shift"}
    for mutator in mutators.values():
        children = mutator({"x": ROW.repeat(64, axis=0)}, Draws(0, 0))["x"]
        assert (children != ROW).any(axis=1).mean() > 0.9
        assert abs(decibels(children) - decibels(ROW)).max() <= 12.1


def test_silence_breaks_a_level_meter_and_the_report_plays_the_finding():
    def level(rows):
        with np.errstate(all="ignore"):
            return np.log(np.square(rows).mean(axis=1))

    soundfile.write("a.flac", TONE, 8000)
    summary = fuzzer.run(level, seeds="a.flac", mutators="silence", executions=200, out="run")
    assert summary.findings
    sources = re.findall(r'<audio [^>]*base64,([^"]+)', Path("run/report.html").read_text())
    seed, found = (soundfile.read(BytesIO(base64.b64decode(each))) for each in sources[:2])
    np.testing.assert_allclose(seed[0], TONE, atol=1e-4)
    assert (found[1], found[0].any()) == (8000, False)


def test_a_relation_finds_the_model_that_hears_loudness():
    soundfile.write("a.wav", TONE, 8000)
    options = {"objective": "metamorphic", "seeds": "a.wav", "executions": 200, "tolerance": 0.1}

    def peak(rows):
        return abs(rows).max(axis=1)

    assert fuzzer.run(peak, relation="gain", **options).findings
    assert fuzzer.run(peak, relation=["silence", "shift"], **options).findings == []
