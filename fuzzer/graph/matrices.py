"""The matrices for which linear algebra has no finite result, and the distance to them.

Each margin is a gap in the spectrum, as a share of one plus the matrix's norm. It thus falls both
when a matrix vanishes and when rounding is about to lose its smallest direction.
"""

from dataclasses import dataclass

from fuzzer.graph.intervals import Interval
from mutators.device import Array, namespace

_ROUNDING = 1e-7  # A factorisation may still succeed this far past the edge.


@dataclass(frozen=True)
class Spectral:
    """A region that the singular values decide, or the eigenvalues if `is_symmetric`."""

    is_symmetric: bool = False

    def margins(self, values: Array) -> Array:
        xp, matrices = namespace(values), self._matrices(values)
        spectrum = xp.linalg.eigvalsh(matrices) if self.is_symmetric else _singular(matrices)
        gaps = xp.sum(spectrum * self._weights(spectrum, matrices), axis=-1)
        margins = gaps / (1 + xp.max(xp.abs(spectrum), axis=-1))
        return xp.where(xp.all(xp.isfinite(_stacked(values)), axis=(-2, -1)), margins, xp.nan)

    def slopes(self, values: Array, chosen: Array) -> Array:
        xp, matrices = namespace(values), self._matrices(values)
        if self.is_symmetric:
            spectrum, left = xp.linalg.eigh(matrices)
            right = xp.conj(left.mT)
        else:
            left, spectrum, right = xp.linalg.svd(matrices, full_matrices=False)
            left, spectrum, right = (
                xp.flip(left, axis=-1),
                _rising(spectrum),
                xp.flip(right, axis=-2),
            )
        weights, norm = self._weights(spectrum, matrices), _largest(xp.abs(spectrum))
        margins = xp.sum(spectrum * weights, axis=-1, keepdims=True) / (1 + norm)
        weights = weights - margins * xp.sign(spectrum) * (xp.abs(spectrum) == norm)
        return ((left * (weights * chosen[..., None])[..., None, :]) @ right).reshape(values.shape)

    def touches(self, interval: Interval) -> bool:
        return True

    def _weights(self, spectrum: Array, matrices: Array) -> Array:
        """Give the factors of a rising spectrum whose sum is the gap."""
        raise NotImplementedError

    def _matrices(self, values: Array) -> Array:
        xp, matrices = namespace(values), _stacked(values)
        return xp.where(xp.isfinite(matrices), matrices, 0.0)


@dataclass(frozen=True)
class Singular(Spectral):
    """The matrices with no inverse, and if `is_signed` also those with a negative determinant."""

    is_signed: bool = False

    def _weights(self, spectrum: Array, matrices: Array) -> Array:
        xp, least = namespace(spectrum), _one_hot(spectrum, 0)
        return (
            least * xp.real(xp.linalg.slogdet(matrices)[0])[..., None] if self.is_signed else least
        )


@dataclass(frozen=True)
class Indefinite(Spectral):
    """The symmetric matrices that are not positive definite."""

    is_symmetric: bool = True

    def _weights(self, spectrum: Array, matrices: Array) -> Array:
        return _one_hot(spectrum, 0) + _ROUNDING * _one_hot(spectrum, spectrum.shape[-1] - 1)


@dataclass(frozen=True)
class Degenerate(Spectral):
    """The matrices with a repeated singular value or eigenvalue."""

    def _weights(self, spectrum: Array, matrices: Array) -> Array:
        if spectrum.shape[-1] == 1:
            return namespace(spectrum).sign(spectrum)
        gaps = spectrum[..., 1:] - spectrum[..., :-1]
        lower = namespace(spectrum).argmin(gaps, axis=-1, keepdims=True)
        return _one_hot(spectrum, lower + 1) - _one_hot(spectrum, lower)


def _stacked(values: Array) -> Array:
    """A matrix of one row has lost that axis to the batch."""
    return values if values.ndim > 2 else values[:, None]


def _singular(matrices: Array) -> Array:
    return _rising(namespace(matrices).linalg.svdvals(matrices))


def _rising(singular_values: Array) -> Array:
    return namespace(singular_values).flip(singular_values, axis=-1)


def _largest(sizes: Array) -> Array:
    return namespace(sizes).max(sizes, axis=-1, keepdims=True)


def _one_hot(spectrum: Array, place: Array | int) -> Array:
    xp = namespace(spectrum)
    places = xp.cumulative_sum(xp.ones_like(spectrum), axis=-1) - 1
    return xp.astype(places == place, spectrum.dtype)
