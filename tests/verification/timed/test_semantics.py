"""The rules that are easy to get wrong, each on a model small enough to solve on paper."""

from fractions import Fraction

import pytest

from fuzzer import InputError
from fuzzer.verification.timed import simulator


def process(name, states, edges="", flags=""):
    trans = f"trans {edges};" if edges else ""
    return f"process {name}() {{ state {states}; {flags} init A; {trans} }}\n"


def alone(declarations, *parts):
    return f"{declarations}\n{process('P', *parts)}system P;"


def verdicts(answers):
    return [answer.verdict for answer in answers]


def test_guards_read_the_old_state_and_updates_run_in_order(ask):
    model = (
        "int v; broadcast chan c;"
        + process(
            "First", "A, B { v == 123 }", "A -> B { guard v == 0; sync c?; assign v = 10 * v + 2; }"
        )
        + process("Second", "A, B", "A -> B { guard v == 0; sync c?; assign v = 10 * v + 3; }")
        + process("Sender", "A, B", "A -> B { sync c!; assign v = 1; }")
    )
    assert ask(model + "system First, Second, Sender;", "sup: v")[0].value == 123
    # In this order the invariant fails, and a receiver that is ready cannot be left out.
    assert ask(model + "system Second, First, Sender;", "E<> Sender.B")[0].verdict == "violated"


def test_deadlock_is_judged_for_each_valuation(ask):
    model = alone("clock x;", "A", "A -> A { guard x <= 5; assign x = 0; }")
    late, early, least = ask(model, "E<> deadlock", "E<> deadlock and x <= 5", "inf{deadlock}: x")
    assert (late.verdict, late.trace[-1].clocks) == ("holds", {"x": 6})
    assert (early.verdict, least.value) == ("violated", ">5")


def test_a_deadlock_that_only_extrapolation_makes_is_not_reported(ask):
    edges = "A -> B { guard x == 1; }, B -> A { guard y <= 3; assign x = 0, y = 0; }"
    model = alone("clock x, y;", "A { x <= 1 }, B { x <= 3 }", edges)
    assert verdicts(ask(model, "A[] not deadlock")) == ["holds"]


def test_clock_differences_survive_extrapolation(ask):
    """Bouyer's automaton, in which plain extrapolation reaches the error."""
    edges = """
        A -> B { guard c <= 3; assign a = 0, c = 0; }, B -> C { guard b == 3; assign b = 0; },
        C -> D { guard a == 2; assign a = 0; }, D -> C { guard b == 2; assign b = 0; },
        C -> F { guard a == 2; assign a = 0; }, F -> G { guard b == 2; assign b = 0; },
        G -> H { guard a == 3; assign a = 0; }, H -> Error { guard b - a > 2 && d - c < 2; }"""
    model = alone("clock a, b, c, d;", "A, B, C, D, F, G, H, Error", edges)
    assert verdicts(ask(model, "E<> P.H", "E<> P.Error")) == ["holds", "violated"]


TICKING = alone("clock x, t;", "A { x <= 3 }", "A -> A { guard x == 3; assign x = 0; }")


def test_a_querys_constants_count(ask):
    answers = ask(TICKING, "E<> t == 300 and x == 1", "E<> t == 301 and x == 1")
    assert verdicts(answers) == ["violated", "holds"]
    assert len(answers[1].trace) == 102


def test_sup_finds_bounds_beyond_every_constant_and_proves_there_are_none(ask):
    assert ask(TICKING, "sup: x, t")[0].value == ["<=3", "inf"]
    assert ask(alone("clock x;", "A"), "sup: x")[0].value == "inf"
    edge = "A -> A { guard x >= 2 && n < 50; assign x = 0, n++; }"
    counted = alone("clock x, t; int n;", "A { x < 3 }", edge)
    most, least, none = ask(counted, "sup: t", "inf{n == 50}: t", "sup{n > 50}: t")
    assert (most.value, least.value, none.value) == ("<153", ">=100", None)
    zeno = alone("clock x, t;", "A { t < 1 }", "A -> A { guard x > 0; assign x = 0; }")
    assert ask(zeno, "sup: t")[0].value == "<1"


def test_limits_may_be_variables_and_clocks_may_be_indexed(ask):
    declarations = """clock x[2]; int limit[2] = {4, 7}; int[0, 1] k;
        void restart(clock &c, int &n) { c = 0; n = 1000; }"""
    states = "A { forall (i : int[0, 1]) i == k imply x[i] <= limit[i] }, B"
    edges = """A -> A { guard k == 0 && x[k] == limit[k]; assign k = 1, restart(x[k], limit[k]); },
        A -> B { guard k == 1 && x[k] >= limit[k] || x[0] < 0; }"""
    answers = ask(alone(declarations, states, edges), "inf{P.B}: x[0]", "sup{P.A}: x[0]")
    assert [answer.value for answer in answers] == [">=1004", "<=1004"]


def test_strict_bounds_get_fractional_delays(ask):
    edges = "A -> B { guard x > 0; assign y = 0; }, B -> C { guard y > 0 && x < 1; }"
    (answer,) = ask(alone("clock x, y;", "A, B, C", edges), "E<> P.C")
    assert [step.delay for step in answer.trace] == [0, Fraction(1, 10), Fraction(1, 10)]


@pytest.mark.parametrize(
    ("states", "edges", "ending"),
    [
        ("A, B", "A -> B {}", "idle"),
        ("A { x <= 2 }, B", "A -> B { guard x <= 1; }", "stuck"),
        ("A { x <= 2 }, B", "A -> B {}, A -> A {}", "loop"),
        ("A { x <= 2 }, B", "A -> B {}", None),
    ],
)
def test_liveness_assumes_no_fairness(ask, states, edges, ending):
    answers = ask(alone("clock x;", states, edges), "A<> P.B", "P.A --> P.B", "E[] P.A")
    assert [answer.ending for answer in answers] == [ending] * 3
    assert verdicts(answers)[0] == ("violated" if ending else "holds")


@pytest.mark.parametrize(
    ("labels", "query", "message", "steps"),
    [
        ("assign n++;", "A[] true", r"P, assignment of A -> A: n would become 3", 3),
        ("guard a[n] == 0; assign n++;", "A[] true", "guard of A -> A: the index 2 of a", 3),
        ("guard x > 4; assign n = 1 / n;", "A<> n == 1 or x > 5", "division by zero", 2),
        ("assign x = n - 1;", "A[] true", "the clock x is set to -1", 1),
        ("guard bump();", "A[] true", "n is changed, which only an update may do", 1),
        ("guard n < 2; assign n++;", "A[] a[n] == 0", "the query: the index 2", 3),
        ("guard n < 2; assign n++;", "sup: a[n]", "the query: the index 2", 3),
    ],
)
def test_an_invalid_evaluation_is_an_error_with_a_trace(ask, labels, query, message, steps):
    declarations = "clock x; int[0, 2] n; int a[2]; bool bump() { n = 1; return true; }"
    (answer,) = ask(alone(declarations, "A { x <= 5 }", f"A -> A {{ {labels} }}"), query)
    assert (answer.verdict, answer.error, answer.ending) == ("unknown", True, "error")
    assert message in answer.reason
    assert len(answer.trace) == steps


def test_an_invalid_evaluation_that_no_run_meets_is_no_error(ask):
    edges = "A -> A { guard x > 5 && a[2] == 0; }, A -> A { guard x > 5; assign a[0] = 1 / a[0]; }"
    assert verdicts(ask(alone("clock x; int a[2];", "A { x <= 5 }", edges), "A[] true")) == [
        "holds"
    ]


def test_an_initial_state_outside_its_invariant_is_refused(ask):
    with pytest.raises(InputError, match="invariant of A is false in the initial state"):
        ask(alone("int n;", "A { n > 0 }"), "A[] true")


def test_vacuous_queries_warn(ask):
    model = alone("bool b;", "A, B, C", "A -> B {}")
    vacuous = ["E<> P.B imply b", "A[] P.C imply b", "P.C --> b", "A[] forall (i : bool) b imply i"]
    assert all(answer.warnings for answer in ask(model, *vacuous))
    assert not any(answer.warnings for answer in ask(model, "A[] P.B imply !b", "E<> P.B"))


def test_a_run_that_does_not_replay_is_not_reported(ask, monkeypatch):
    monkeypatch.setattr(simulator.Simulator, "take", lambda *_: None)
    (answer,) = ask(alone("", "A, B", "A -> B {}"), "A[] P.A")
    assert (answer.verdict, answer.trace) == ("unknown", [])


HUGE = alone(
    "int a, b, c;", "A", ", ".join(f"A -> A {{ assign {v} = ({v} + 1) % 9999; }}" for v in "abc")
)


def test_limits_give_unknown_and_leave_easy_queries_their_answer(ask):
    for limit, word in (({"timeout": 0.4}, "time"), ({"memory": 1}, "memory")):
        hard, easy = ask(HUGE, "A[] a >= 0", "E<> b == 2", **limit)
        assert verdicts([hard, easy]) == ["unknown", "holds"]
        assert f"{word} limit" in hard.reason
        assert hard.states > 0


def test_a_function_that_never_returns_gives_unknown(ask):
    model = alone("void spin() { while (true); }", "A", "A -> A { assign spin(); }")
    (answer,) = ask(model, "A[] true")
    assert answer.verdict == "unknown"
    assert "without ending" in answer.reason


def test_a_broadcast_to_many_listeners_with_clock_guards_stays_small(ask):
    """Their clocks run together, so 3 of the 3 ** 40 combinations are possible."""
    model = """broadcast chan c;
        process S() { clock y; state A, B; init A; trans A -> B { sync c!; assign y = 0; }; }
        process R(const int[0, 39] i) {
            clock x; state A, B; init A; trans A -> B { guard x > 2 && x <= 5; sync c?; };
        }
        system S, R;"""
    alike, least, missed = ask(
        model, "A[] R(0).B == R(39).B", "E<> R(4).B", "E<> S.B and R(3).A and R(3).x - S.y == 5"
    )
    assert verdicts([alike, least, missed]) == ["holds", "holds", "violated"]
    assert least.trace[1].time == 3
