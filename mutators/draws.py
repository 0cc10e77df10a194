"""Random numbers for one step, on the device."""

from functools import lru_cache
from math import prod

import numpy as np

from mutators.device import HOST, Array, Device

_STEPS_PER_BANK = 1024
_BANK_SLACK = 1 << 17


@lru_cache(maxsize=2)
def _noise_bank(seed: int, epoch: int, size: int, device: Device) -> Array:
    bank = np.random.default_rng([seed, epoch, size]).standard_normal(size, dtype=np.float32)
    bank.flags.writeable = False
    return device.put(bank)


class Draws:
    """The randomness of one step: a pure function of the campaign's seed and the step's number."""

    def __init__(self, seed: int, step: int, device: Device = HOST, bulk: int = 0) -> None:
        """`bulk` is the largest draw of noise expected, so that one bank serves them all."""
        self.device = device
        self.generator = np.random.default_rng([seed, step])
        self._bank_key = seed, step // _STEPS_PER_BANK
        self._bulk = bulk

    def normal(self, *shape: int) -> Array:
        """Read-only Gaussian noise. A window of a bank costs nothing; fresh noise is slow."""
        size = prod(shape)
        bank = _noise_bank(*self._bank_key, max(size, self._bulk) + _BANK_SLACK, self.device)
        start = int(self.generator.integers(len(bank) - size))
        return self.device.window(bank, start, size).reshape(shape)

    def uniform(self, *shape: int) -> Array:
        return self.device.put(self.generator.random(shape, dtype=np.float32))

    def scales(self, low: float, high: float, *shape: int) -> Array:
        """Positive numbers, spread evenly over the orders of magnitude from `low` to `high`."""
        return low * (high / low) ** self.uniform(*shape)

    def integers(self, high: int, *shape: int) -> Array:
        return self.device.put(self.generator.integers(high, size=shape))

    def choice(self, options: np.ndarray, *shape: int) -> Array:
        return self.device.put(options[self.generator.integers(len(options), size=shape)])
