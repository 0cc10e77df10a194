"""The arrays that the kernel works on."""

from typing import Any, NamedTuple


class Sums(NamedTuple):
    of_tree: Any
    """Rising, so that a sum's trees lie together."""
    start: Any
    """Per sum, as are the rest: what it starts from."""
    limit: Any
    urgency: Any
    """How much its regrets count in choosing a split."""
    share: Any
    group: Any
    """In a group (from 1 up), the sum of `share * exp(sign(share) * sum)` is at most 0."""
    curved: Any
    """The sums with one number here (from 1 up) are the members of a calibrated mean. Each one's
    `share` is the limit of the mean, to which it adds its curve's value."""
    curve: Any
    """Its place in `curves`."""
    curves: Any
    """Per curve, two rising rows: sums, and the least that is added from each of them on."""


class Stack(NamedTuple):
    """One row for each box that is still to be searched, with the last on top."""

    size: Any
    work: Any
    """How many more leaves may be looked at before a pause."""
    reached: Any
    """Lists of the leaves that a box can reach, in the trees that it leaves undecided."""
    lists: Any
    """Per box: where its leaves start and end, and where to put those that remain."""
    low: Any
    high: Any
    words: Any
    decided: Any
    """Per sum, as are the rest: what the decided trees add up to."""
    bound: Any
    slack: Any


class Regrets(NamedTuple):
    """Scratch space. `steps` and `costs` have a row for each direction, and a column per bin."""

    steps: Any
    """Of one sum: how much more regret an ordered bin has than the one before it, going up or
    down from where each tree's best leaf lies. A loose bin's whole regret is in the first row."""
    costs: Any
    """Of all sums: regrets as parts of the slack."""
    marks: Any
    """Per column: the last pass and the last box in which it had a regret."""
    columns: Any
    """Those of this pass, and those of this box."""
    clock: Any
