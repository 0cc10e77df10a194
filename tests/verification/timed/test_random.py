"""Random networks against a brute force that shares nothing with the checker, not even a parser.

Closed automata are explored in whole units of time. The others are explored region by region,
which is exact for strict bounds, deadlock and liveness too.
"""

import operator
import os
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import product
from pathlib import Path
from random import Random

import pytest

import fuzzer

COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}
CLOCKS = "xyz"
LARGEST = 2
ROUNDS = int(os.environ.get("FUZZ_RANDOM_MODELS", 60))


@dataclass(frozen=True)
class Constraint:
    clock: int
    op: str
    limit: int | None  # None stands for the variable
    minus: int | None = None

    def __str__(self):
        minus = "" if self.minus is None else f" - {CLOCKS[self.minus]}"
        return f"{CLOCKS[self.clock]}{minus} {self.op} {'v' if self.limit is None else self.limit}"

    def holds(self, v, clocks):
        left = clocks[self.clock] - (0 if self.minus is None else clocks[self.minus])
        return COMPARE[self.op](left, v if self.limit is None else self.limit)


@dataclass
class Edge:
    process: int
    source: int
    target: int
    guard: list
    needs: int | None
    sync: str
    resets: dict
    adds: int

    def __str__(self):
        guard = [*map(str, self.guard), "true" if self.needs is None else f"v == {self.needs}"]
        update = [f"{CLOCKS[clock]} = {value}" for clock, value in self.resets.items()]
        update.append(f"v = (v * 2 + {self.adds}) % 3" if self.adds else "v = v")
        sync = f"sync {self.sync};" if self.sync else ""
        return (
            f"L{self.source} -> L{self.target} "
            f"{{ guard {' && '.join(guard)}; {sync} assign {', '.join(update)}; }}"
        )


class Model:
    def __init__(self, seed, closed):
        self.random = random = Random(seed)
        self.closed = closed
        self.clocks = random.choice([1, 2, 2, 2, 3])
        self.diagonal = self.clocks == 2 and random.random() < 0.4
        self.processes = range(random.choice([1, 2, 2, 3]))
        self.process_ranks = not closed and random.random() < 0.2
        self.channel_ranks = not closed and random.random() < 0.2
        self.kinds, self.invariants, self.edges = {}, {}, []
        for process, place in product(self.processes, range(3)):
            self.kinds[process, place] = random.choice([""] * 10 + ["urgent", "commit"])
            upper = self.constraint(["<="] if closed or not place else ["<=", "<"])
            self.invariants[process, place] = [upper] * (random.random() < 0.5)
            self.edges += [self.edge(process, place) for _ in range(random.choice([1, 1, 2, 3]))]
        self.successors = cache(self.successors)

    def constraint(self, ops=None):
        random = self.random
        clock = random.randrange(self.clocks)
        minus = 1 - clock if self.diagonal and random.random() < 0.3 else None
        op = random.choice(ops or (["<=", "==", ">="] if self.closed else list(COMPARE)))
        return Constraint(clock, op, random.choice([None, 0, 1, 1, 2, 2]), minus)

    def edge(self, process, source):
        random = self.random
        sync = random.choice([""] * 7 + ["a!", "a?", "b!", "b?", "b?", "u!", "u?"])
        timeless = "u" in sync or (self.closed and sync == "b?")
        guard = [self.constraint() for _ in range(0 if timeless else random.choice([0, 1, 1, 2]))]
        resets = {
            c: random.choice([0, 0, 0, 1]) for c in range(self.clocks) if random.random() < 0.3
        }
        needs, adds = random.choice([None] * 8 + [0, 1]), random.choice([0, 0, 1, 2])
        return Edge(process, source, random.randrange(3), guard, needs, sync, resets, adds)

    def __str__(self):
        text = f"clock {', '.join(CLOCKS[: self.clocks])}; int[0, 2] v;\n"
        text += "chan a; broadcast chan b; urgent chan u;\n"
        text += "chan priority a < default < b;\n" * self.channel_ranks
        for p in self.processes:
            states = (f"L{k} {{{' '.join(map(str, self.invariants[p, k]))}}}" for k in range(3))
            flags = "".join(f"{self.kinds[p, k]} L{k}; " for k in range(3) if self.kinds[p, k])
            edges = ",\n".join(str(edge) for edge in self.edges if edge.process == p)
            text += (
                f"process P{p}() {{ state {', '.join(states)}; {flags}init L0; trans\n{edges}; }}\n"
            )
        names = (f"P{p}" for p in self.processes)
        return f"{text}system {(' < ' if self.process_ranks else ', ').join(names)};"

    def condition(self, timed):
        """As text, and as a function of a state."""
        random = self.random
        process, place, value = (
            random.choice(self.processes),
            random.randrange(3),
            random.randrange(3),
        )
        atom = self.constraint()
        options = [
            (f"P{process}.L{place}", lambda s: s[0][process] == place),
            (f"!P{process}.L{place}", lambda s: s[0][process] != place),
            (f"v != {value}", lambda s: s[1] != value),
        ]
        if timed == "clocks":
            options += [(str(atom), lambda s: atom.holds(*s[1:]))] * 3
        if timed == "deadlock":
            options += [("deadlock", self.dead), ("!deadlock", lambda s: not self.dead(s))]
        if random.random() < 0.5:
            return random.choice(options)
        (left, first), (right, second) = random.choice(options), self.condition(timed)
        if random.random() < 0.5:
            return f"({left} && {right})", lambda s: first(s) and second(s)
        return f"({left} || {right})", lambda s: first(s) or second(s)

    def valid(self, places, v, clocks):
        return all(c.holds(v, clocks) for key in enumerate(places) for c in self.invariants[key])

    def actions(self, places, v, clocks):
        ready = [
            edge
            for edge in self.edges
            if places[edge.process] == edge.source and edge.needs in (None, v)
            if all(c.holds(v, clocks) for c in edge.guard)
        ]
        for edge in ready:
            partners = [
                [
                    other
                    for other in ready
                    if other.process == p and other.sync == edge.sync[:1] + "?"
                ]
                for p in self.processes
                if p != edge.process
            ]
            if edge.sync in ("", "b!"):
                yield from ((edge, *rest) for rest in product(*filter(None, partners)))
            elif "!" in edge.sync:
                yield from ((edge, other) for own in partners for other in own)

    def successors(self, state):
        """The states after an action, and the next state in time or None."""
        kinds = [self.kinds[key] for key in enumerate(state[0])]
        actions, ranked = list(self.actions(*state)), []
        for action in actions:
            if "commit" in kinds and all(kinds[edge.process] != "commit" for edge in action):
                continue
            places, v, clocks = list(state[0]), state[1], list(state[2])
            for edge in action:
                places[edge.process] = edge.target
                v = (v * 2 + edge.adds) % 3 if edge.adds else v
                clocks = [edge.resets.get(clock, value) for clock, value in enumerate(clocks)]
            if self.valid(places, v, clocks):
                channel = self.channel_ranks and {"a!": -1, "b!": 1}.get(action[0].sync, 0)
                process = self.process_ranks and max(edge.process for edge in action)
                ranked.append(((channel, process), (tuple(places), v, self.canonical(clocks))))
        later = (*state[:2], self.canonical([value + self.tick(state[2]) for value in state[2]]))
        frozen = any(kinds) or any(action[0].sync == "u!" for action in actions)
        top = max((rank for rank, _ in ranked), default=None)
        after = [target for rank, target in ranked if rank == top]
        return after, later if not frozen and self.valid(*later) else None

    def tick(self, clocks):
        clocks = [value for value in clocks if value <= LARGEST]
        if self.closed or not clocks:
            return 1
        to_next_integer = min(1 - value % 1 for value in clocks)
        return (
            to_next_integer if all(value % 1 for value in clocks) else Fraction(to_next_integer, 2)
        )

    def canonical(self, clocks):
        """One valuation for all that no constraint can tell apart."""
        far = 2 * LARGEST + 1 if self.diagonal else LARGEST + 1
        if self.diagonal:
            low = min(clocks)
            clocks = [min(value - low, far) + (low if low < far else far) for value in clocks]
        else:
            clocks = [min(value, far) for value in clocks]
        parts = sorted({0, *(value % 1 for value in clocks)})
        return tuple(v // 1 + (v % 1 and Fraction(parts.index(v % 1), len(parts))) for v in clocks)

    def dead(self, state):
        seen = set()
        while state and state not in seen:
            seen.add(state)
            after, state = self.successors(state)
            if after:
                return False
        return True

    def next(self, state):
        after, later = self.successors(state)
        return after + [later] * bool(later)

    def reachable(self):
        found = [((0,) * len(self.processes), 0, (0,) * self.clocks)]
        seen = set(found)
        for state in found:
            found += (fresh := set(self.next(state)) - seen)
            seen |= fresh
        return found

    def lasting(self, states, test):
        """The states with a maximal path on which the test always holds."""
        kept, size = set(filter(test, states)), None
        while size != len(kept):
            size = len(kept)
            kept = {s for s in kept if not self.next(s) or not kept.isdisjoint(self.next(s))}
        return kept


def expectations(model, states):
    """Each query with its verdict, or its value."""
    for timed in (
        ("clocks", "clocks", None) if model.closed else ("clocks", "clocks", "deadlock", None)
    ):
        (p, first), (q, second) = model.condition(timed), model.condition(timed)
        yield f"E<> {p}", any(map(first, states))
        yield f"A[] !({q})", not any(map(second, states))
        yield f"sup{{{p}}}: v", max((s[1] for s in states if first(s)), default=None)
        if not model.closed:
            avoiding = model.lasting(states, lambda s, second=second: not second(s))
            yield f"E[] {p}", states[0] in model.lasting(states, first)
            yield f"A<> {q}", states[0] not in avoiding
            yield f"{p} --> {q}", not any(map(first, avoiding))
        values = [s[2][0] for s in states if first(s)]
        if values and (least := min(values)) <= LARGEST:
            yield f"inf{{{p}}}: x", f"{'>' if least % 1 else '>='}{least // 1}"
        if values and (most := max(values)) <= LARGEST:
            yield f"sup{{{p}}}: x", f"<{most // 1 + 1}" if most % 1 else f"<={most}"


@pytest.mark.parametrize("closed", [True, False], ids=["integer time", "regions"])
def test_random_networks_agree_with_brute_force(closed):
    for seed in range(ROUNDS):
        model = Model(seed, closed)
        Path("random.xta").write_text(str(model))
        states = model.reachable()
        expected = dict(expectations(model, states))
        whole, *answers = fuzzer.check("random.xta", query=["A[] true", *expected]).results
        assert whole.discrete_states == len({state[:2] for state in states}), f"{seed}\n{model}"
        for answer in answers:
            found = answer.value if "{" in answer.query else answer.verdict == "holds"
            context = f"seed {seed}: {answer.query}\n{model}"
            assert (found, answer.reason) == (expected[answer.query], None), context
