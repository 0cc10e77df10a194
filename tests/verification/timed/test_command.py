"""The command, the two file formats and the examples."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fuzzer
from fuzzer.cli import app

ROOT = Path(__file__).parents[3]
FAULTY = ROOT / "examples/mrm/4_timer_faulty.xta"
XML = """<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE nta PUBLIC '-//Uppaal Team//DTD Flat System 1.5//EN' 'http://localhost:1/flat.dtd'>
<nta>
  <declaration>// Größe
    int[0, 2] n; clock x;</declaration>
  <template>
    <name>Coin</name>
    <location id="a"><name>Start</name><label kind="invariant">x &lt;= 2</label></location>
    <location id="b"><name>Done</name><urgent/></location>
    <branchpoint id="c"/>
    <init ref="a"/>
    <transition><source ref="a"/><target ref="c"/><label kind="guard">x &gt;= 1</label></transition>
    <transition><source ref="c"/><target ref="b"/><label kind="assignment">n := 1</label>
      <label kind="probability">0.5</label></transition>
    <transition><source ref="c"/><target ref="b"/><label kind="assignment">n := 2</label>
    </transition>
  </template>
  <system>system Coin;</system>
  <queries>
    <query><formula/><comment>A heading</comment></query>
    <query><formula>A&lt;&gt; Coin.Done</formula></query>
    <query><formula>sup: n,
      x</formula></query>
  </queries>
</nta>"""


def fuzz(*words):
    return CliRunner().invoke(app, ["check", *map(str, words)])


def saved(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (XML, "utf-8"),
        (XML.replace("\n", "\r\n"), "utf-8-sig"),
        ("\n" + XML, "utf-8"),
        (XML.replace("utf-8", "utf-16"), "utf-16"),
    ],
    ids=["plain", "windows", "blank line", "utf-16"],
)
def test_stored_queries_run_by_default(text, encoding):
    result = fuzz(saved("coin.XML", text, encoding), "--json")
    answers = json.loads(result.stdout)["results"]
    assert result.exit_code == 0
    assert [(each["verdict"], each["value"]) for each in answers] == [
        ("holds", None),
        ("holds", [2, "<=2"]),
    ]


def test_a_query_file_has_comments_and_continued_lines():
    queries = "/* Two\r\nlines */\r\nE<> n == 1 // why\r\n\r\nA[] n < 2 \\\r\n or Coin.Done"
    result = fuzzer.check(saved("coin.xml", XML), queries=saved("a.q", queries, "utf-8-sig"))
    assert [" ".join(each.query.split()) for each in result.results] == [
        "E<> n == 1",
        "A[] n < 2 or Coin.Done",
    ]
    assert result.holds


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_an_xta_file_may_have_any_line_ending_and_any_comment(newline):
    text = "// Größe\n" + FAULTY.read_text()
    model = saved("handler.xta", text.replace("\n", newline), "latin-1")
    assert fuzzer.check(model, query="E<> OPERATING").holds


@pytest.mark.parametrize(
    ("queries", "code"),
    [
        (["E<> n == 2"], 0),
        (["A[] n < 2", "Pr[<=1](<> n == 1)"], 1),
        (["A[] 2 / (n - 1) < 9"], 2),
        (["E<> n == 2", "Pr[<=1](<> n == 1)"], 3),
    ],
)
def test_exit_codes(queries, code):
    assert (
        fuzz(saved("coin.xml", XML), *(f"--query={query}" for query in queries)).exit_code == code
    )


def test_a_stale_stored_query_leaves_the_others():
    result = fuzz(saved("coin.xml", XML.replace("Coin.Done", "Dice.Done")), "--json")
    stale, other = json.loads(result.stdout)["results"]
    assert (result.exit_code, stale["error"], other["verdict"]) == (2, True, "holds")
    assert "no process Dice" in result.stderr


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (XML, ["--query", "E<> Coin.done"], "column 10: .* The nearest name is Done"),
        (XML, ["--query", "n == 1"], "is no query"),
        (XML, ["--timeout", "0"], "--timeout 0 is not a duration"),
        (XML, ["--queries", "missing.q"], "Cannot read missing.q"),
        (
            XML.replace("x &gt;= 1", "x = 1"),
            [],
            "template Coin, guard of Start -> _c, line 1, .*==",
        ),
        (XML.replace('<init ref="a"/>', ""), [], "no initial location"),
        (XML.replace("system Coin;", ""), [], "no system line"),
        (re.sub("<queries>.*</queries>", "", XML, flags=re.S), [], "holds no query"),
        (XML[:400], [], "not valid XML"),
        ('<!DOCTYPE nta [<!ENTITY e SYSTEM "file:secret">]><nta>&e;</nta>', [], "entities"),
    ],
    ids=range(10),
)
def test_bad_input_gets_one_message(text, words, message):
    result = fuzz(saved("coin.xml", text), *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert re.search(message, result.stderr)


@pytest.mark.parametrize(
    "model",
    [*sorted({*ROOT.glob("examples/mrm/*.xta")} - {FAULTY}), ROOT / "examples/ros_queue/queue.xta"],
    ids=lambda path: path.name,
)
def test_the_examples_hold(model):
    result = fuzzer.check(model)
    assert result.holds
    assert not any(answer.warnings for answer in result.results)


def test_the_faulty_handler_times_out_with_no_behaviour():
    answer = json.loads(fuzz(FAULTY, "--json").stdout)["results"][0]
    last = answer["trace"][-1]
    assert answer["verdict"] == "violated"
    assert (last["variables"], last["clocks"]["silence"]) == ({"OPERATING": True}, 6)
    assert "Handler: Deciding -> Operating; OPERATING = true" in fuzz(FAULTY).stdout


@pytest.mark.parametrize("latency", [18, 19])
def test_the_queue_overflows_once_the_callback_cannot_keep_up(ask, latency):
    model = (ROOT / "examples/ros_queue/queue.xta").read_text()
    (answer,) = ask(model.replace("LATENCY = 12", f"LATENCY = {latency}"), "E<> dropped")
    assert (answer.verdict == "holds") == (latency / 31 + latency / 48 > 1)


def test_queries_may_come_from_another_model():
    Path("model.xta").write_text("process P() { state A; init A; } system P;")
    stored = "<queries><query><formula>A[] P.A</formula></query></queries>"
    Path("other.xml").write_text(f"<nta>{stored}</nta>")
    (answer,) = fuzzer.check("model.xta", queries="other.xml").results
    assert (answer.query, answer.verdict) == ("A[] P.A", "holds")
