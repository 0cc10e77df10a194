"""One declaration gives the command's option and the function's keyword."""

import inspect
import math
import pickle
from dataclasses import dataclass
from typing import Annotated

import pytest

import fuzzer
from fuzzer.cli import VERBS
from fuzzer.cli.commands import build_command
from fuzzer.cli.output import Json
from fuzzer.options import Option, takes
from fuzzer.options.parsing import parse_seconds
from fuzzer.options.run import RunOptions


@dataclass(frozen=True, kw_only=True)
class WithPatience(RunOptions):
    title = "Waiting"

    patience: Annotated[int, Option("N", "Steps without progress.")] = 3


def test_one_new_field_is_an_option_and_a_keyword(capsys):
    received = []

    def verb(options: WithPatience, as_json: Json = False):
        received.append(options)

    command, function = build_command("run", verb, "", ""), takes(WithPatience)(lambda o: o)
    words = "m.onnx --patience 5 --range x 0 1 --mutator a --mutator b --no-guidance"
    command.main(words.split(), standalone_mode=False)
    assert received == [
        function("m.onnx", patience=5, range={"x": (0, 1)}, mutators=["a", "b"], guidance=False)
    ]
    parameter = inspect.signature(function).parameters["patience"]
    assert (parameter.annotation, parameter.default) == (int, 3)
    command.main(["--help"], standalone_mode=False)
    text = capsys.readouterr().out
    assert text.index("Everyday") < text.index("--seeds") < text.index("Waiting:\n  --patience N")
    assert all(f"  {each.opts[0]}" in text for each in command.params if each.name != "model")


@pytest.mark.parametrize("verb", VERBS)
def test_each_function_shows_its_keywords_with_their_types(verb):
    function = getattr(fuzzer, verb)
    parameters = inspect.signature(function).parameters
    assert "options" not in parameters and function.__doc__
    assert not [name for name, each in parameters.items() if "Any" in str(each.annotation)]
    assert pickle.loads(pickle.dumps(function)) is function
    with pytest.raises(TypeError, match="no_such_option"):
        function("path", no_such_option=1)


@pytest.mark.parametrize(
    ("text", "seconds"), [(30, 30), ("1.5", 1.5), ("2m", 120), ("1 H", 3600), ("forever", math.inf)]
)
def test_a_bare_number_is_seconds(text, seconds):
    assert parse_seconds("--timeout", text) == seconds


@pytest.mark.parametrize(
    ("verb", "options"),
    [("certify", {"inputs": "x"}), ("verify", {"range": (0, 1), "extremes": True}), ("check", {})],
)
def test_every_timeout_is_a_duration(verb, options):
    function = getattr(fuzzer, verb)
    with pytest.raises(fuzzer.InputError, match="--timeout soon is not a duration"):
        function("absent.onnx", timeout="soon", **options)
    with pytest.raises(fuzzer.InputError, match="absent"):
        function("absent.onnx", timeout="2m", **options)
