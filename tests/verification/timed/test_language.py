"""Declarations and expressions, with values worked out as C would."""

from itertools import product

import pytest

from fuzzer import InputError

ONE_STEP = "{} process P() {{ state A, B; init A; trans A -> B {{ assign {}; }}; }} system P;"


@pytest.mark.parametrize(
    ("declarations", "update", "expected"),
    [
        ("", "r = 7 - 2 * 3 - 1 + 2 ** 3 * 2", 16),
        ("", "r = 1 << 2 + 1 | 1 & 3 ^ 2", 11),
        ("", "r = (8 <? 12) + (8 >? 12) + abs(-3)", 23),
        ("", "r = true or true imply false", 0),
        ("", "r = false imply false imply false", 0),
        ("", "r = false imply true and false", 1),
        ("", "r = not 0 + 1", 2),
        ("int a = 3;", "r = a++ * 10, r += ++a, r <<= 1", 70),
        ("clock x, y;", "r = x = y = 3", 3),
        ("bool b;", "b = 5, r = b", 1),
        ("int a, b;", "(a > 0 ? a : b) = 4, r = 10 * a + b", 4),
        ("int a[3], i;", "a[i++] += 5, r = a[0] + 10 * i", 15),
        ("typedef int[2, 4] t; int a[t] = {5, 6, 7};", "r = sum (i : t) a[i] * i", 56),
        ("int a[2][3] = {{1, 2, 3}, {4, 5, 6}}, i = 1;", "a[0] = a[i], r = a[0][i + 1]", 6),
        ("typedef scalar[3] s; bool on[s];", "r = exists (i : s) forall (j : s) !on[j]", 1),
        ("const int BIG = 100000; int32_t w = BIG;", "r = w / 1000", 100),
        ("int[3, 5] low; meta int swap;", "swap = low, r = swap", 3),
        ("int sum = 2, state = 3, select = 4;", "r = sum + state * select", 14),
        (
            "typedef struct { int a; bool b[2]; } s; s x = {1, {true, false}}, y;",
            "r = x == y, y = x, r += 2 * (x == y) + 4 * y.b[0]",
            6,
        ),
        (
            "typedef struct { int a, b; } s; s make(int k) { s v = {k, k + 1}; return v; }",
            "r = make(1).b * 10 + make(5).a + (make(1) == make(2))",
            25,
        ),
        ("int minus(int a, int b) { return a - b; }", "r = minus(10, minus(5, 2))", 7),
        (
            "int a[2] = {1, 2}; void swap(int &x, int &y) { int t = x; x = y; y = t; }",
            "swap(a[0], a[1]), r = a[0] * 10 + a[1]",
            21,
        ),
        ("int a[2]; int f(int c[2]) { c[0] = 9; return c[0]; }", "r = f(a) + a[0]", 9),
        ("int f(const int &k) { int n; n += k; return n; }", "r = f(2) + f(3)", 5),
        (
            """int f(int n) { int t = 0, i;
                for (i = 0; i < n; i++) if (i % 2) t += i; else t--;
                do t *= 2; while (t < 0);
                while (true) { for (k : int[1, 9]) if (k == 3) return t + k; } }""",
            "r = f(6)",
            15,
        ),
        ("int twice(int n) { return 2 * n; } const int N = twice(2); int a[N];", "r = N", 4),
        ("double unused = 0.5; void never() { unused = sqrt(2.0); }", "r = 1", 1),
    ],
)
def test_an_update_gives(ask, declarations, update, expected):
    model = ONE_STEP.format(f"int r; {declarations}", update)
    searched, replayed = ask(model, "sup{P.B}: r", "E<> P.B")
    assert searched.value == expected
    assert (replayed.trace[0].variables | replayed.trace[1].variables)["r"] == expected


@pytest.mark.parametrize(("left", "right"), list(product([-7, 7], [-2, 2])))
def test_division_rounds_towards_zero(ask, left, right):
    model = ONE_STEP.format(f"int a = {left}, b = {right}, q, m;", "q = a / b, m = a % b")
    quotient = int(left / right)
    assert ask(model, "inf{P.B}: q, m")[0].value == [quotient, left - right * quotient]


def test_templates_take_values_references_and_partial_instances(ask):
    model = """
        typedef int[1, 2] id_t; int total[id_t]; chan go[id_t]; clock shared;
        process Add(int &into, const int amount, int own, chan &c, clock &x) {
            state A, B; init A;
            trans A -> B { sync c?; assign own++, into += amount * own, x = 0; };
        }
        process Go() { state A; init A; trans A -> A { select i : id_t; sync go[i]!; }; }
        Adder(const id_t i) = Add(total[i], 10 * i, i, go[i], shared);
        system Adder, Go;
    """
    (answer,) = ask(model, "sup: total[1], total[2], Adder(2).own, sum (i : id_t) Adder(i).B")
    assert answer.value == [20, 60, 3, 2]


@pytest.mark.parametrize(
    ("declarations", "update", "message"),
    [
        (
            "int count;",
            "cuont = 1",
            r"template P, assignment of A -> B, line 1, column 68: .*count",
        ),
        ("int a int b;", "a = 1", "line 1, column 7: unexpected 'int'; a ';' may be missing"),
        ("const int N = 1;", "N = 2", "not a variable"),
        ("int[0, 3] a = 4;", "a = 1", r"a starts at 4, out of range \[0, 3\]"),
        ("int n = 2; int a[n];", "n = 1", "a constant is needed here, but n is a variable"),
        ("int a[2] = {1};", "a[0] = 1", "2 values are needed"),
        ("int a; bool a;", "a = 1", "declared twice"),
        ("int a[2], b[3];", "a = b", "another shape"),
        ("clock x;", "x == 0", "belongs in a guard"),
        ("int a[2000][2000];", "a[0][0] = 1", "past 1,000,000 values"),
        ("int a;", f"a = {'(' * 2000}1{')' * 2000}", "nested too deeply"),
        ("int f() { while (true); return 1; } const int N = f();", "N", "does not end"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(ask, declarations, update, message):
    with pytest.raises(InputError, match=message):
        ask(ONE_STEP.format(declarations, update), "A[] true")


@pytest.mark.parametrize(
    ("model", "feature"),
    [
        ("clock x; process P() { state A { x' == 0 }; init A; } system P;", "stopwatch"),
        (ONE_STEP.format("double d;", "d = 1"), "double"),
        (ONE_STEP.format("hybrid clock h;", "h = 0"), "hybrid clock"),
        (ONE_STEP.format("clock x; int n;", "n = x"), "clock's value"),
        (ONE_STEP.format("int f(int n) { return f(n); }", "f(1)"), "recursion"),
        (ONE_STEP.format('import "lib.so" { int f(); };', "f()"), "external function"),
    ],
)
def test_a_model_outside_symbolic_checking_is_refused_by_name(ask, model, feature):
    (answer,) = ask(model, "A[] true")
    assert answer.verdict == "unsupported"
    assert feature in answer.reason


def test_a_query_outside_symbolic_checking_leaves_the_others(ask):
    refused = {
        "Pr[<=10](<> P.B)": "Pr",
        "simulate [<=10] { a }": "simulate",
        "E[<=10; 5](max: a)": "expected-value",
        "control: A[] P.A": "control",
        "A[] P.A under safe": "strategy",
        "A[] (P.A imply A<> P.B)": "inside another",
        "E<> a > 0.5": "double",
    }
    *answers, last = ask(ONE_STEP.format("int a;", "a = 1"), *refused, "E<> P.B")
    assert last.verdict == "holds"
    for answer in answers:
        assert answer.verdict == "unsupported"
        assert refused[answer.query] in answer.reason


def test_a_query_may_name_a_missing_neighbour_where_it_is_not_evaluated(ask):
    model = """int E[1]; process P(const int[0, 2] id) {
        clock x; state A { x <= id }, B; init A; trans A -> B { guard x == id; }; } system P;"""
    every = "A[] forall (i : int[0, 2]) "
    queries = every + "i < 2 imply (P(i + 1).B imply P(i).B)", every + "i == 2 or P(i + 1).A"
    answers = ask(model, *queries, "E[0] == 0 --> P(2).B")
    assert [answer.verdict for answer in answers] == ["holds", "violated", "holds"]
    with pytest.raises(InputError, match=r"no process P\(3\)"):
        ask(model, every + "i == 2 imply P(i + 1).A")
