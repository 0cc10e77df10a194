"""Seeds that are recordings or a column of text, and names on the Hub."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from fuzzer import InputError
from fuzzer.inputs import Entry, InputSpec
from fuzzer.inputs.hub import HubName
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, load_seeds

SOUND = InputSpec("sound", "float32", (None,), entry=Entry("sound", rate=16_000))
TEXT = InputSpec("text", "uint32", (None,), entry=Entry("text", "text"))


def load(source, spec, labels=None):
    wanted = Expectations([spec] if spec else [], takes_objects=True, takes_frames=False)
    return load_seeds(source, labels, wanted, Scaling())


def tone(rate, seconds=0.25):
    return np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate) / 2


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 16_000, 1, "PCM_16"),
        ("a.WAV", 44_100, 2, "PCM_24"),
        ("a.wav", 8_000, 1, "PCM_U8"),
        ("a.wav", 48_000, 6, "FLOAT"),
        ("a.flac", 22_050, 2, "PCM_16"),
    ],
)
def test_a_recording_reads_the_same_however_it_was_saved(name, rate, channels, subtype):
    soundfile.write(name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    (row,) = load(name, SOUND).rows["sound"]
    np.testing.assert_allclose(row[100:3900], tone(16_000)[100:3900], atol=0.02)
    assert len(row) == 12_000 and not row[4001:].any()


def test_a_long_recording_is_cut_and_each_piece_keeps_its_folders_label():
    for label, seconds in (("long", 2.5), ("short", 0.5)):
        Path("clips", label).mkdir(parents=True)
        soundfile.write(f"clips/{label}/a.wav", tone(8000, seconds), 8000)
    Path("clips/long/._a.wav").write_text("Left by an archiver.")
    seeds = load("clips", InputSpec("x", "int16", (8000, 1)))
    assert seeds.labels.tolist() == ["long"] * 3 + ["short"]
    assert seeds.rows["x"].shape == (4, 8000, 1) and 16_000 < seeds.rows["x"].max() < 16_500
    assert seeds.inputs[0].entry.rate == 8000


@pytest.mark.parametrize(
    ("samples", "spec", "message"),
    [
        (None, SOUND, r"a\.wav is not a readable recording"),
        ([], SOUND, "it is empty"),
        ([0, np.nan], SOUND, "not finite"),
        ([0, 9000], SOUND, "far beyond 1"),
        ([0, 0.5], InputSpec("x", "float32", (49, 10)), "takes no waveform.*--processor"),
        ([0, 0.5], TEXT, "holds sound, but the model takes text"),
    ],
)
def test_a_recording_that_cannot_serve_is_refused(samples, spec, message):
    Path("a.wav").write_text("RIFF")
    if samples is not None:
        soundfile.write("a.wav", np.array(samples, float), 16_000, "FLOAT")
    with pytest.raises(InputError, match=message):
        load("a.wav", spec)


@pytest.mark.parametrize(
    ("table", "source"),
    [
        ('id,Sentence,label\n1,"good, I think",1\n2,,0\n3,NA,0\n', "t.csv"),
        ("Reviews of May\n\nid;body;label\nx1;good, I think;1\nx2;NA;0\n", "t.csv:Body"),
        ("title\tTEXT\tlabel\nA day\tgood, I think\t1\nA night\tNA\t0\n", "t.csv"),
    ],
)
def test_the_column_of_text_is_found_or_named(table, source):
    Path("t.csv").write_text(table)
    seeds = load(source, TEXT, "label")
    texts = ["".join(map(chr, filter(None, row))) for row in seeds.rows["text"]]
    assert (texts, seeds.labels.tolist()) == (["good, I think", "NA"], [1, 0])


def test_several_columns_of_text_are_refused_with_the_way_to_name_one():
    Path("t.csv").write_text("title,body\nA day,good I think\n")
    with pytest.raises(InputError, match=r"several columns: title, body.*t\.csv:title"):
        load("t.csv", TEXT)
    with pytest.raises(InputError, match="Choose from: title, body"):
        load("t.csv:bodies", TEXT)


def test_a_name_on_the_hub_may_have_a_file_and_a_revision():
    assert HubName.of("hf:gpt2") == HubName("gpt2")
    name = "hf:a/b-1.5/onnx/m.onnx@refs/pr/1"
    assert HubName.of(name) == HubName("a/b-1.5", "onnx/m.onnx", "refs/pr/1")
    assert str(HubName.of(Path(name))) == name
    for wrong in ("hf:", "hf:a b", "hf:a/b/../c"):
        with pytest.raises(InputError, match="no name on the Hugging Face Hub"):
            HubName.of(wrong)
