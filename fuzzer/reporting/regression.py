"""A pytest file that carries its findings with it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from pprint import pformat

_TEMPLATE = '''\
"""Inputs that broke a model, as written by `fuzz export --pytest`.

Each test passes once its input no longer fails. The file needs pytest, modelfuzz and the model.
Set FUZZ_MODEL to test another model, and FUZZ_AGAINST for the one that it is compared with.
"""

import base64
import os
import re
from pathlib import Path

import pytest

import fuzzer

# Where to look for each model: beside this file, and then where it was.
MODEL = {model}
AGAINST = {against}
FINDINGS = {findings}


def located(places):
    for place in places:
        path = str(Path(__file__).parent / place)
        if Path(re.sub(r"(?<=\\.py):\\w+$", "", path)).exists():
            return path
    return None


@pytest.fixture(scope="module")
def replays(tmp_path_factory):
    bundle = tmp_path_factory.mktemp("modelfuzz") / "findings.zip"
    bundle.write_bytes(base64.b64decode(BUNDLE))
    against = os.environ.get("FUZZ_AGAINST")
    result = fuzzer.reproduce(
        bundle,
        model=os.environ.get("FUZZ_MODEL") or located(MODEL),
        against=against.split(os.pathsep) if against else [located(each) for each in AGAINST],
        trust={trust},
    )
    assert not result.doubts, result.doubts
    return {{replay.id: replay for replay in result.replays}}


@pytest.mark.parametrize("finding", FINDINGS)
def test_the_input_no_longer_fails(finding, replays):
    replay = replays[finding]
    assert replay.cause_now is None, f"{{replay.cause_now}}: {{replay.details}}"


# The exact inputs, their seeds and the campaign's settings, as a zip file.
BUNDLE = """
{bundle}
"""
'''


def regression_test(
    bundle: bytes,
    causes: Mapping[str, str],
    model: Sequence[str],
    against: Sequence[Sequence[str]],
    trust: bool,
) -> str:
    """Write a test's source.

    `causes` is by finding. Each model is the places to look in; none if it is in the bundle.
    """
    return _TEMPLATE.format(
        model=pformat(list(model)),
        against=pformat(list(map(list, against))),
        findings="{\n"
        + "".join(f"    {key!r}: {cause!r},\n" for key, cause in causes.items())
        + "}",
        trust=trust,
        bundle=base64.encodebytes(bundle).decode().rstrip(),
    )


def is_regression_test(path: Path) -> bool:
    first_line = _TEMPLATE.partition("\n")[0].encode()
    with path.open("rb") as file:
        return file.read(len(first_line)) == first_line
