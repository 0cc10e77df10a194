"""The valid inputs, and the one place where they are enforced."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mutators.device import Array, Batch, Device, flat
from mutators.domain.lexicon import ENGLISH
from mutators.domain.picture import NATURAL, PictureDomain
from mutators.domain.sound import SoundDomain
from mutators.domain.table import Feature, TableDomain
from mutators.domain.tensor import InputDomain
from mutators.domain.text import TextDomain
from mutators.domain.tokens import DerivedDomain, TokenDomain
from mutators.domain.weights import WeightDomain

__all__ = [
    "DerivedDomain",
    "Domain",
    "Feature",
    "InputDomain",
    "PictureDomain",
    "SoundDomain",
    "TableDomain",
    "TextDomain",
    "TokenDomain",
    "WeightDomain",
]

_KINDS: dict[str, type[InputDomain]] = {
    "tensor": InputDomain,
    "picture": PictureDomain,
    "sound": SoundDomain,
    "table": TableDomain,
    "tokens": TokenDomain,
    "text": TextDomain,
    "derived": DerivedDomain,
    "weights": WeightDomain,
}


class Domain:
    """The valid values of all of a model's inputs."""

    def __init__(self, inputs: Sequence[InputDomain]) -> None:
        self.inputs = tuple(inputs)
        self.mutable = tuple(space for space in inputs if space.varies)
        self.size = sum(space.size for space in self.mutable)
        wide = any(space.working_dtype == "float64" for space in self.mutable)
        self.working_dtype = "float64" if wide else "float32"

    def __getitem__(self, name: str) -> InputDomain:
        return next(space for space in self.inputs if space.name == name)

    @classmethod
    def from_json(cls, records: Iterable[Mapping[str, Any]]) -> "Domain":
        spaces = []
        for record in records:
            fields = {key: _frozen(value) for key, value in record.items()}
            spaces.append(_KINDS[fields.pop("kind")](**fields))
        return cls(spaces)

    def to_json(self) -> list[dict[str, Any]]:
        kinds = {kind: name for name, kind in _KINDS.items()}
        # Without these defaults, so that a domain equals the same one from before they were stored.
        plain = [("mean", 0), ("std", 1), ("counts", ()), ("language", ENGLISH)]
        plain += [("any_character", False), ("usual_length", 0), ("keeps_meaning", False)]
        plain += [("unseen", ())]

        def without_plain(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
            return dict(item for item in items if item not in plain)

        return [
            {"kind": kinds[type(space)], **asdict(space, dict_factory=without_plain)}
            for space in self.inputs
        ]

    @property
    def needs_host(self) -> bool:
        """Whether it is mutated in NumPy, wherever the model runs.

        Tables and tokens need 64 bits and ragged edits, and their models are rarely fast enough for
        that to matter.
        """
        return any(space.needs_host for space in self.inputs)

    @property
    def is_natural(self) -> bool:
        """Whether only its own mutators keep an input valid."""
        return any(getattr(space, "constraint", None) == NATURAL for space in self.mutable)

    def present(self, batch: Batch) -> Any:
        """A batch for a user's function: the only input, or all of them by name."""
        given = {name: self[name].present(rows) for name, rows in batch.items()}
        return given if len(given) > 1 else next(iter(given.values()))

    def project(self, children: Batch, seeds: Batch, device: Device) -> Batch:
        """The batch that the model receives. Each seed owns an equal run of `children`.

        Inputs that cannot vary come from the seeds, whatever `children` holds.
        """
        count = len(children[self.mutable[0].name])
        batch = {}
        for space in self.inputs:
            centres = seeds[space.name]
            if space.varies:
                values = device.cast(children[space.name], space.working_dtype)
                values = values.reshape(len(centres), -1, space.size)
                values = space.project(values, flat(centres)[:, None], device)
            else:
                values = device.repeat(centres, count // len(centres))
            batch[space.name] = values.reshape(count, *space.shape)
        return self.with_derived(batch)

    def in_order(self, batch: Batch) -> Batch:
        """Restore the order of the inputs, whose names a compiled function sorts."""
        return {space.name: batch[space.name] for space in self.inputs}

    def with_derived(self, batch: Batch) -> Batch:
        derived = (space for space in self.inputs if isinstance(space, DerivedDomain))
        return batch | {space.name: space.derive(batch[space.source]) for space in derived}

    def join(self, batch: Batch, device: Device) -> Array:
        """All mutable features side by side, one row per input."""
        parts = [device.cast(flat(batch[space.name]), self.working_dtype) for space in self.mutable]
        return parts[0] if len(parts) == 1 else device.xp.concat(parts, axis=1)

    def split(self, features: Array) -> Batch:
        ends = np.cumsum([space.size for space in self.mutable]).tolist()
        return {
            space.name: features[:, end - space.size : end]
            for space, end in zip(self.mutable, ends, strict=True)
        }

    @property
    def reaches(self) -> np.ndarray:
        """For each column of `join`, the largest useful step."""
        return self._per_column([space.reaches for space in self.mutable])

    @property
    def units(self) -> np.ndarray:
        """For each column of `join`, the least step that changes it; 0 for a float."""
        return self._per_column([space.whole & (space.reaches > 0) for space in self.mutable])

    def _per_column(self, values: Sequence[Any]) -> np.ndarray:
        parts = [
            np.broadcast_to(each, s.size) for each, s in zip(values, self.mutable, strict=True)
        ]
        return np.concatenate(parts).astype(self.working_dtype)


def _frozen(value: Any) -> Any:
    """JSON's lists as the tuples that they were."""
    if isinstance(value, dict):
        return Feature(**{key: _frozen(each) for key, each in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
