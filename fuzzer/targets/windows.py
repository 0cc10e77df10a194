"""Every tensor of one input's run, without holding them all at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from fuzzer.targets.model import Model
from mutators.device import Batch

_WINDOW_BYTES = 96 << 20
_WINDOWS_HELD = 2


class TensorWindows(Mapping[str, np.ndarray]):
    """Tensors by name. If they are large, each window of neighbours is read when it is needed.

    A window costs a run of the model, so go through them in order, forward or backward.
    """

    def __init__(
        self, model: Model, names: Iterable[str], read: Callable[[list[str]], Batch]
    ) -> None:
        """`names` are in the graph's order, and `read` runs the model for some of them."""
        self._read, names = read, list(names)
        graph = model.graph
        sizes = {
            n: model.bytes_of([n]) for n in names if n in graph.varying or n in graph.producers
        }
        # A model that does not repeat would give each window from another run.
        if sum(sizes.values()) <= _WINDOWS_HELD * _WINDOW_BYTES or not model.repeats:
            sizes = {}
        self._windows: list[list[str]] = [[]]
        filled = 0
        for name in names:
            size = sizes.get(name, 0)
            if filled and filled + size > _WINDOW_BYTES:
                self._windows.append([])
                filled = 0
            self._windows[-1].append(name)
            filled += size
        self._numbers = {name: n for n, window in enumerate(self._windows) for name in window}
        self._held: dict[int, Batch] = {}

    @property
    def is_whole(self) -> bool:
        """Whether one run gives them all."""
        return len(self._windows) == 1

    def near(self, name: str) -> set[str]:
        """Name the tensors that can be held together with this one, and do not come long before."""
        first = self._numbers[name]
        return set().union(*self._windows[first : first + _WINDOWS_HELD])

    def __getitem__(self, name: str) -> np.ndarray:
        number = self._numbers[name]
        window = self._held.pop(number, None)
        if len(self._held) == _WINDOWS_HELD:
            del self._held[next(iter(self._held))]  # The one used least recently.
        self._held[number] = window or self._read(self._windows[number])
        return self._held[number][name]

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)
