"""The pages on Hugging Face models are followed on the real models, with small budgets."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from huggingface_hub import hf_hub_download
from manual.pages import ROOT, Code, Command, steps
from sklearn.datasets import load_sample_image
from test_docs import FUZZ, outline

pytestmark = pytest.mark.slow
PAGE, EXAMPLE = ROOT / "docs/huggingface.md", ROOT / "examples/distilbert"
BUDGETS = {
    "whisper": 4,
    "wav2vec2": 8,
    "resnet": 12,
    "flan": 12,
    "gpt2": 24,
    "sentiment": 100,
    "router": 2000,
}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SPEECH = {
    "the train leaves at noon": "ðə tɹˈeɪn lˈiːvz æt nˈuːn.",  # noqa: RUF001
    "please open the door": "plˈiːz ˈoʊpən ðə dˈɔːɹ.",  # noqa: RUF001
}


def speak(folder):
    """Write each of the sentences with a speech synthesiser, at its rate of 22,050 Hz."""
    voice, settings = (hf_hub_download("rhasspy/piper-voices", VOICE + s) for s in ("", ".json"))
    session, settings = onnxruntime.InferenceSession(voice), json.loads(Path(settings).read_bytes())
    codes = settings["phoneme_id_map"]
    for number, phonemes in enumerate(SPEECH.values()):
        ids = [code for each in f"^{phonemes}" for code in (*codes[each], 0)] + codes["$"]
        feed = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
        samples = session.run(None, feed)[0].ravel()
        soundfile.write(folder / f"{number}.wav", samples, settings["audio"]["sample_rate"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from PIL import Image

    folder = tmp_path_factory.mktemp("page")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    reviews = (folder / "reviews.txt").read_text().splitlines()
    rows = (f'"{text}",{number % 2}' for number, text in enumerate(reviews))
    (folder / "reviews.csv").write_text("\n".join(["text,label", *rows]))
    (folder / "prompts.txt").write_text("What is the capital of France?\nOnce upon a time\n")
    (folder / "messages.txt").write_text(
        "I was charged twice\nWhere is my parcel?\nI cannot log in\nThe box came late\n"
    )
    for name in ("photos", "calls"):
        (folder / name).mkdir()
    Image.fromarray(load_sample_image("flower.jpg")).save(folder / "photos/flower.jpg")
    speak(folder / "calls")
    for step in steps(PAGE):
        if isinstance(step, Code):
            (folder / step.file).write_text(step.text)
    return folder


def commands(page):
    return [each for each in steps(page) if isinstance(each, Command) and each.words[0] == "fuzz"]


@pytest.mark.parametrize(
    "command",
    [*commands(PAGE), *commands(EXAMPLE / "README.md")],
    ids=lambda command: command.words[2].rpartition("/")[2],
)
def test_a_command_prints_what_the_page_shows(command, files, monkeypatch, capsys):
    monkeypatch.chdir(files)
    if "tokens.npz" in command.words:
        subprocess.run([sys.executable, "sentiment.py"], check=True)
    budget = next((n for name, n in BUDGETS.items() if name in command.words[2]), 100)
    words = re.sub(r"\0--time\0[^\0]*", "", "\0".join(command.words[1:])).split("\0")
    with pytest.raises(SystemExit) as ended:
        FUZZ.main([*words, "--executions", str(budget), "--threads", "1"], prog_name="fuzz")
    printed = capsys.readouterr()
    assert ended.value.code in (0, 1, 3), printed.out + printed.err
    assert set(map(outline, command.shown)) <= set(map(outline, printed.out.splitlines())), (
        printed.out
    )


def test_whisper_writes_what_was_spoken(files):
    from fuzzer.inputs.media import recordings
    from fuzzer.loading.source import Source
    from fuzzer.targets import GENERATED, Options
    from mutators.domain import Domain, SoundDomain

    target = Source.of("hf:openai/whisper-tiny").open(Options("cpu", 1))
    rows = recordings(files / "calls", target.inputs)[0]
    target.use_domain(Domain([SoundDomain("sound", rows.shape[1:], "float32", -1, 1)]))
    target.describe({"sound": rows[:1]})
    said = (
        target.traits.decode(row[row >= 0][:-1])
        for row in target.predict({"sound": rows})[GENERATED]
    )
    assert [each.strip(" .").lower() for each in said] == list(SPEECH)
