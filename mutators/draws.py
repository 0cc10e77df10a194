"""Random numbers for one step, on the device."""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from mutators.device import HOST, Array, Device

T = TypeVar("T", bound=Hashable)

_STEPS_PER_BANK = 1024
_BANK_SLACK = 1 << 17
_BANKS_KEPT = 3
_LARGEST_BULK = 1 << 27  # A batch that has been halved to fit must not need the full one's bank.
_BANKED = range(1 << 14, (1 << 21) + 1)  # Uniform draws for which an accelerator would wait.


class Draws:
    """The randomness of one step: a pure function of the campaign's seed and the step's number."""

    def __init__(self, seed: int, step: int, device: Device = HOST, bulk: int = 0) -> None:
        """`bulk` is the largest draw of noise expected, so that one bank serves them all."""
        self.device = device
        self.generator = np.random.default_rng([seed, step])
        self._bank_key = seed, step // _STEPS_PER_BANK
        self._bulk = min(bulk, _LARGEST_BULK)

    def one_of(self, options: Sequence[T]) -> T:
        """Make a choice that decides what is computed, and not just with which numbers."""
        return options[int(self.generator.integers(len(options)))]

    def supplied(self, need: Callable[["Draws"], Any]) -> Any:
        """Supply a random array.

        All other draws pass here, so `Recorded` can make them arguments.
        """
        return need(self)

    def drawn(self, draw: Callable[[np.random.Generator], np.ndarray]) -> Array:
        return self.device.put(self.supplied(lambda draws: draw(draws.generator)))

    def normal(self, *shape: int) -> Array:
        """Read-only Gaussian noise, as a window of a bank.

        Fresh noise costs more than a small model.
        """
        return self._window(self.device.normal, max(prod(shape), self._bulk), shape)

    def uniform(self, *shape: int) -> Array:
        if self._is_banked(shape):
            return self._window(self.device.uniform, _BANKED[-1], shape)
        return self.drawn(lambda generator: generator.random(shape, dtype=np.float32))

    def scales(self, low: float, high: float, *shape: int) -> Array:
        """Positive numbers, spread evenly over the orders of magnitude from `low` to `high`."""
        return low * (high / low) ** self.uniform(*shape)

    def integers(self, high: int, *shape: int) -> Array:
        if self._is_banked(shape):
            return self.device.as_index(self.uniform(*shape) * high) % high
        return self.drawn(lambda generator: generator.integers(high, size=shape))

    def choice(self, options: np.ndarray, *shape: int) -> Array:
        return self.device.put(options)[self.integers(len(options), *shape)]

    def _is_banked(self, shape: tuple[int, ...]) -> bool:
        return not self.device.is_host and prod(shape) in _BANKED

    def _window(self, fill: Callable[..., Array], length: int, shape: tuple[int, ...]) -> Array:
        size, length = prod(shape), length + _BANK_SLACK
        bank = self.supplied(lambda draws: draws._bank(fill, length))
        start = self.supplied(lambda draws: int(draws.generator.integers(length - size)))
        return self.device.window(bank, start, size).reshape(shape)

    def _bank(self, fill: Callable[..., Array], length: int) -> Array:
        banks, seeds = self.device.banks, (*self._bank_key, length)
        bank = banks.pop((fill, seeds), None)
        for oldest in list(banks)[: 1 - _BANKS_KEPT]:
            banks.pop(oldest, None)
        banks[fill, seeds] = bank = fill(seeds, length) if bank is None else bank
        return bank
