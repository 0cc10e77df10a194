"""A network, and the room to search it, laid out for the kernel."""

import ctypes
from bisect import bisect_left

from fuzzer.verification.timed.bounds import Precision
from fuzzer.verification.timed.bytecode import Assembler
from fuzzer.verification.timed.kernel import layout
from fuzzer.verification.timed.kernel.layout import AT_MOST_ZERO, NONE, UNBOUNDED, Role
from fuzzer.verification.timed.kernel.structs import Rows, Words, words
from fuzzer.verification.timed.language.network import INTERNAL, Edge, Network
from fuzzer.verification.timed.language.terms import TRUE, ZERO, Term, const


class Machine:
    """The model's programs and memory. Read all its queries first, as they add variables."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.edges = [edge for location in network.locations for edge in location.edges]
        """In the kernel's order."""
        self._assembler = Assembler()
        memory = network.memory
        n, below = len(memory.clocks), len(memory.rest)
        addresses = range(-below, len(memory.state))

        def by_address(values: list[int]) -> Words:
            """The part from address 0 on, which keeps the part before it alive."""
            return (ctypes.c_int64 * addresses.stop).from_buffer(words(values), 8 * below)

        variables = by_address([memory.initial(address) for address in addresses])
        locations, edges = self._automata()
        self.model = layout.Model(
            n=n,
            processes=len(network.processes),
            state_size=len(memory.state),
            prioritised=network.prioritised,
            has_urgent_channels=any(edge.urgent for edge in edges),
            memory=variables,
            low=by_address([memory.variables[address].range.low for address in addresses]),
            high=by_address([memory.variables[address].range.high for address in addresses]),
            here=ctypes.addressof(variables) + 8 * network.first_location_variable,
            channel_priorities=words(map(network.channel_priority, range(len(memory.channels)))),
            first_receivers=_blank(len(memory.channels)),
            locations=Rows.of(layout.Location, locations),
            edges=Rows.of(layout.Edge, edges),
            universe=words(
                AT_MOST_ZERO if i in (0, j) else UNBOUNDED for i in range(n) for j in range(n)
            ),
            column=_blank(n),
        )
        self.programs()

    def programs(self, *terms: Term) -> list[int]:
        starts = list(map(self._assembler.program, terms))
        self.model.code = words(self._assembler.code)
        # With no recursion, the stack is never deeper than there are instructions.
        self.model.stack = _blank(len(self._assembler.code))
        return starts

    def search(self, precision: Precision) -> layout.Search:
        n = self.model.n
        lower, upper, diagonals = precision
        used = [k for k, constant in enumerate(map(max, lower, upper)) if constant != NONE]
        ceilings = [layout.Ceiling(clock=k % n, lower=lower[k], upper=upper[k]) for k in used]
        return layout.Search(
            model=self.model,
            mover=self._mover(),
            probe=self._mover(),
            reached=self.store(precision),
            lasting=self.store(precision),
            ceilings=Rows.of(layout.Ceiling, ceilings),
            first_ceilings=words(bisect_left(used, start) for start in range(0, len(lower) + 1, n)),
            diagonals=Rows.of(
                layout.Atom, [layout.Atom(i=i, j=j, bound=b) for i, j, b in sorted(diagonals)]
            ),
            planes=Rows.of(layout.Atom),
            loosened=_blank(2 * n * n),
            **{name: _blank(n) for name in ("lower", "upper")},
            **{name: _blank(n * n) for name in ("zone", "future", "fired_from", "entered")},
            **{name: self._pieces() for name in ("sources", "entries", "arrivals", "dead", "live")},
            **dict.fromkeys(("stay", "measure", "measured_entry", "wanted"), NONE),
        )

    def store(self, precision: Precision) -> layout.Store:
        memory, n = self.network.memory, self.model.n
        ranges = (memory.variables[address].range for address in range(len(memory.state)))
        variable_bits = [(high - low).bit_length() for low, high, _ in ranges]
        key_words, used = 1, 0
        for bits in variable_bits:
            key_words, used = (
                (key_words + 1, bits) if used + bits > 63 else (key_words, used + bits)
            )
        # No finite entry of an extrapolated zone exceeds the sum of the clocks' constants.
        lower, upper, _ = precision
        largest = sum(max(0, *lower[clock::n], *upper[clock::n]) for clock in range(n))
        zone_bits = (2 * largest + 2).bit_length() + 2  # with the sign and the spare bit
        per_word = 64 // zone_bits
        zone_words = max(1, -(-n * (n - 1) // per_word))
        return layout.Store(
            variable_bits=words(variable_bits),
            zone_bits=zone_bits,
            guard_bits=sum(1 << (k + 1) * zone_bits - 1 for k in range(per_word)),
            key=_blank(key_words),
            packed=_blank(zone_words),
            states=Rows.of(layout.State, tail=key_words),
            buckets=Rows.of(Words, tail=1),
            slots=Rows.of(layout.Slot, tail=zone_words),
            nodes=Rows.of(layout.Node),
            agenda=Rows.of(Words, tail=1),
            free_slot=NONE,
        )

    def _automata(self) -> tuple[list[layout.Location], list[layout.Edge]]:
        locations: list[layout.Location] = []
        edges: list[layout.Edge] = []
        for process in self.network.processes:
            for location in map(self.network.locations.__getitem__, process.locations):
                locations.append(
                    layout.Location(
                        first_edge=len(edges),
                        end_edge=len(edges) + len(location.edges),
                        invariant=self._assembler.program(location.invariant),
                        committed=location.committed,
                        urgent=location.urgent,
                        priority=process.priority,
                    )
                )
                edges += map(self._edge, location.edges)
        return locations, edges

    def _edge(self, edge: Edge) -> layout.Edge:
        role, channel = Role.INTERNAL, const(INTERNAL)
        if sync := edge.sync:
            sending = Role.BROADCAST if sync.kind.broadcast else Role.SEND
            role, channel = sending if sync.sends else Role.RECEIVE, sync.channel
        return layout.Edge(
            target=edge.target,
            choices=edge.choices,
            role=role,
            urgent=bool(sync and sync.kind.urgent),
            guard=self._assembler.program(
                channel if edge.guard == TRUE else Term("if", (edge.guard, channel, ZERO))
            ),
            update=self._assembler.program(edge.update),
        )

    def _mover(self) -> layout.Mover:
        return layout.Mover(
            model=self.model,
            atoms=Rows.of(layout.Atom),
            resets=_blank(self.model.n),
            offers=Rows.of(layout.Offer),
            moves=Rows.of(layout.Move),
            parts=Rows.of(Words, tail=1),
            saved=_blank(self.model.state_size),
            firing=self._pieces(),
        )

    def _pieces(self) -> Rows[Words]:
        return Rows.of(Words, tail=self.model.n**2 + 1)


def _blank(count: int) -> Words:
    return (ctypes.c_int64 * count)()
