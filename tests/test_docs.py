"""The manual's commands and code run as it says, on the files of `manual.stand_ins`."""

import json
import re
import sys
from pathlib import Path

import pytest
import typer.main
from manual.pages import FENCED, PAGES, ROOT, Code, Command, anchors, steps
from manual.stand_ins import supply

import fuzzer
from fuzzer.cli import app
from fuzzer.cli.examples import EXAMPLES
from fuzzer.properties.syntax import parse_lines, read_formula

FUZZ = typer.main.get_command(app)
BUDGET = 600
WRITES = ("--out", "--write-spec", "merge")

# These need a download, a GPU or a cluster. Here they are parsed; `pretrained` runs the pages.
PARSED_PAGES = ("docs/huggingface.md", "examples/distilbert/README.md")
PARSED_OPTIONS = ("--device gpu", "--ray", "runs/minilm")

# The stand-ins are faulty, so a verb that judges exits with 1, unless its line has one of these.
JUDGES = ("run", "resume", "reproduce", "verify", "check")
CLEAN = (
    "--objective coverage",
    "--objective nan --oracle cert",
    "--min-margin 2",
    "--model repaired.keras",
    "--epsilon 0.045 --oracle branch",
    "grade >= 7",
    "--epsilon inf --oracle branch",
    "E<> Handler.Succeeded",
    "queue.xta",
    "A[] not deadlock",
    "--baseline",
    "runs/wide",
    "runs/long",
    "runs/other",
)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def parse(words):
    FUZZ.commands[words[1]].make_context(words[1], words[2:]).close()


def with_small_budget(words):
    kept = re.sub(r"\0--(time|executions)\0[^\0]*", "", "\0".join(words)).split("\0")
    return [*kept, "--executions", str(BUDGET * (2 if words[1] == "resume" else 1))]


def outline(line):
    """Without what differs between machines: numbers, ids and the width of columns."""
    return re.sub(r"\b[0-9a-f]{12}\b|\d[\d.,]*(e[+-]?\d+)?|\s", "", line)


def run_command(command, capsys):
    words = command.words
    for before, word in zip(["", *words], words, strict=False):
        if before not in WRITES:
            supply(word)
    if words[1] in ("run", "resume") and (not command.shown or "forever" in words):
        words = with_small_budget(words)
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        FUZZ.main(words[1:], prog_name="fuzz")
    printed = capsys.readouterr()
    story = f"{command.line}\n{printed.out}{printed.err}"
    fails = words[1] in JUDGES and not any(each in command.line for each in CLEAN)
    assert ended.value.code == int(fails), story
    # Indented lines are details, which depend on the finding.
    headlines = {outline(line) for line in command.shown if line[:1].isalnum()}
    assert headlines <= set(map(outline, printed.out.splitlines())), story


def follow(steps, capsys, *, runs=True):
    names = {}
    for step in steps:
        if isinstance(step, Code):
            code = compile(step.text, "the page", "exec")
            if step.file:
                step.file.write_text(step.text)
            elif runs:
                for literal in re.findall(r'(?:fuzzer\.\w+\(\s*|=)"([^"]+)"', step.text):
                    supply(literal)
                exec(code, names)
        elif step.words[0] == "fuzz":
            parse(step.words)
            if runs and not any(each in step.line for each in PARSED_OPTIONS):
                run_command(step, capsys)


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=name_of)
def test_a_page_can_be_followed(page, capsys):
    follow(steps(page), capsys, runs=name_of(page) not in PARSED_PAGES)


@pytest.mark.parametrize("verb", FUZZ.commands)
def test_help_ends_with_examples_that_run(verb, capsys):
    FUZZ.main([verb, "--help"], standalone_mode=False)
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert EXAMPLES[verb] and tuple(lines[-len(EXAMPLES[verb]) :]) == EXAMPLES[verb]
    follow(map(Command, EXAMPLES[verb]), capsys)


def test_help_gives_each_summary_whole(capsys):
    FUZZ.main(["--help"], standalone_mode=False)
    printed = " ".join(capsys.readouterr().out.split())
    for verb, command in FUZZ.commands.items():
        assert f"{verb} {command.help.splitlines()[0]}" in printed


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_options_in_the_text_exist(page):
    params = [each for verb in (FUZZ, *FUZZ.commands.values()) for each in verb.params]
    known = {"--help", *(name for each in params for name in (*each.opts, *each.secondary_opts))}
    text = page.read_text("utf-8")
    known.update(" ".join(re.findall(r"^(?:python|pip|ray) .*", text, re.M)).split())
    prose = FENCED.sub("", text)
    quoted = re.findall(r"`((?:--|fuzz )[^`]*)`", prose)
    assert set(re.findall(r"--[a-z][a-z-]*", " ".join(quoted))) <= known


def test_the_example_spec_and_formulas_are_read():
    spec = next(b for kind, b in FENCED.findall(text_of("docs/domain.md")) if kind == "json")
    summary = fuzzer.run(lambda rows: rows["age"], spec=json.loads(spec), executions=200)
    assert summary.executions == 200
    formulas = FENCED.search(text_of("docs/conditions.md"))[2]
    Path("formulas").write_text(formulas)
    assert len([*parse_lines(read_formula(Path("formulas"), "--property"))]) == 3


def test_the_readme_lists_every_page():
    readme = text_of("README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if name_of(page) not in readme] == []


def test_the_python_page_lists_every_verb():
    page = text_of("docs/python.md")
    assert set(re.findall(r"^\| `(\w+)\(", page, re.M)) == set(FUZZ.commands) <= {*fuzzer.__all__}
