"""The data of the compiled search.

A zone is a difference-bound matrix of `n * n` words, in which entry (i, j) bounds x_i - x_j and
clock 0 is always 0. A bound `< c` is stored as 2c and `<= c` as 2c + 1, so that bounds order as
integers. A piece is a zone in a list, followed by one word that says whether it is deadlocked.
"""

from enum import IntEnum, auto

from fuzzer.verification.timed.kernel.structs import Rows, Struct, Tail, Words

UNBOUNDED = 1 << 60
AT_MOST_ZERO = 1
NONE = -1
FAULT = -(1 << 40)
"""What a program gives after an invalid evaluation. The simulator works out which."""
ALWAYS = 0
"""Where the program that gives 1 starts."""
MOST_ROUNDS = 100_000_000
"""Of all the loops in one label."""


class EndlessLoop(Exception):
    """A function in the model does not return."""


class Op(IntEnum):
    """Each instruction is an operation and one argument. `bytecode` shows how they are used."""

    END = 0
    CONST = auto()
    LOAD = auto()
    LOAD_AT = auto()
    STORE = auto()
    CHECK_INDEX = auto()
    COPY = auto()
    SAME = auto()
    POP = auto()
    JUMP = auto()
    JUMP_IF_ZERO = auto()
    CALL = auto()
    RETURN = auto()
    FAIL = auto()
    CHOICE = auto()
    RESET = auto()
    BOUND = auto()
    DEADLOCK = auto()
    # Binary operations take their right operand from the argument, unless that is ON_STACK.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    REMAINDER = auto()
    POWER = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()
    UNEQUAL = auto()
    AT_LEAST = auto()
    GREATER = auto()


ON_STACK = 1 << 40


class Role(IntEnum):
    INTERNAL = 0
    RECEIVE = auto()
    SEND = auto()
    BROADCAST = auto()


class Mark(IntEnum):
    WAITING = 0
    ON_PATH = auto()
    DONE = auto()


class Origin(IntEnum):
    """What the successors of a zone are."""

    START = 0
    """The initial state."""
    MOVES = auto()
    SEEDS = auto()
    """Those parts of a reachable zone in which a path of interest may begin."""


class Task(IntEnum):
    EXPLORE = 0
    SCAN = auto()
    DESCEND = auto()
    # These three work on the state in the memory and `Search.zone`.
    EXPAND = auto()
    MEET_GOAL = auto()
    END_PATH = auto()


class Outcome(IntEnum):
    PAUSED = 0
    EXHAUSTED = auto()
    REACHED = auto()
    ERROR = auto()
    LOOP = auto()
    IDLE = auto()
    STUCK = auto()


class Atom(Struct):
    """x_i - x_j is within the bound."""

    i: int
    j: int
    bound: int


class Edge(Struct):
    target: int
    choices: int
    role: int
    urgent: int
    guard: int
    """A program that gives the channel if the guard holds, and else 0."""
    update: int


class Location(Struct):
    first_edge: int
    end_edge: int
    invariant: int
    committed: int
    urgent: int
    priority: int
    """Its process's."""


class Ceiling(Struct):
    """The largest constants that matter as a clock's lower and upper bounds."""

    clock: int
    lower: int
    upper: int


class Offer(Struct):
    """An edge whose guard may hold, with the atoms that the zone leaves open."""

    process: int
    edge: int
    choice: int
    channel: int
    committed: int
    priority: int
    first_atom: int
    end_atom: int
    next_receiver: int
    option: int
    """In a process's first offer on a broadcast channel: how it answers the sender."""


class Move(Struct):
    """Offers that fire together, where the atoms hold."""

    first_part: int
    end_part: int
    first_atom: int
    end_atom: int
    priority: int
    fired: int


class Model(Struct):
    n: int
    """The number of clocks, with clock 0."""
    processes: int
    state_size: int
    prioritised: int
    has_urgent_channels: int
    code: Words
    stack: Words
    memory: Words
    low: Words
    high: Words
    """These three are indexed by address, which may be negative."""
    here: Words
    """The part of the memory that holds each process's location."""
    channel_priorities: Words
    first_receivers: Words
    locations: Rows[Location]
    edges: Rows[Edge]
    universe: Words
    """The zone of all valuations."""
    column: Words
    """Scratch for `meet`."""
    effort: int
    """Work done, in rough units that are the same on every run."""


class Mover(Struct):
    """Runs programs, and goes through the moves out of one symbolic state."""

    model: Model
    atoms: Rows[Atom]
    resets: Words
    deadlocked: int
    """0, 1 or NONE for not known."""
    asked_deadlock: int
    offers: Rows[Offer]
    moves: Rows[Move]
    parts: Rows[Words]
    undecided: int
    next_move: int
    saved: Words
    firing: Rows[Words]
    """The pieces from which the current move is taken."""
    faulted: int
    first_invariant: int
    end_invariant: int


class Slot(Struct):
    next: int
    """With the same discrete state, or on the free list."""
    node: int
    state: int
    mark: int
    zone: Tail


class Node(Struct):
    """How a zone was found, which outlives the zone."""

    parent: int
    """NONE for the initial state, and -2 - k for a seed from node k of the reachable zones."""
    ordinal: int
    slot: int


class State(Struct):
    first_slot: int
    key: Tail


class Store(Struct):
    """The passed and waiting zones, in one table."""

    variable_bits: Words
    zone_bits: int
    guard_bits: int
    key: Words
    packed: Words
    states: Rows[State]
    buckets: Rows[Words]
    slots: Rows[Slot]
    nodes: Rows[Node]
    agenda: Rows[Words]
    """Nodes to take out of turn: the urgent ones, or the stack of a depth-first search."""
    free_slot: int
    zones: int
    next_node: int


class Search(Struct):
    model: Model
    mover: Mover
    probe: Mover
    """For conditions, urgency and deadlock, which are judged while `mover` is in mid-move."""
    reached: Store
    lasting: Store
    """The zones on paths that keep `stay` true."""

    ceilings: Rows[Ceiling]
    first_ceilings: Words
    """Where each location's ceilings start."""
    lower: Words
    upper: Words
    loosened: Words
    diagonals: Rows[Atom]

    goal: int
    stay: int
    """NONE, unless a path is sought on which this condition always holds."""
    stay_tests_deadlock: int
    plane_programs: Rows[Words]
    planes: Rows[Atom]
    measure: int
    """A program to maximise over the goal; or NONE."""
    measured_entry: int
    """An entry of the zone to maximise over the goal; or NONE."""
    best: int
    best_node: int

    zone: Words
    """The zone whose successors are being made."""
    future: Words
    sources: Rows[Words]
    entries: Rows[Words]
    arrivals: Rows[Words]
    dead: Rows[Words]
    live: Rows[Words]

    cursor: int
    """The next node of `reached` to scan, or to take seeds from."""
    node: int
    loop_node: int
    ordinal: int
    wanted: int
    """When a path is retraced, the ordinal at which to stop, leaving the fields below; or NONE."""
    took_move: int
    may_delay: int
    fired_from: Words
    entered: Words
