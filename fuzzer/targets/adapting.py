"""Lets several models take the batches of one domain."""

from collections.abc import Sequence
from contextlib import suppress

from fuzzer.errors import InputError
from fuzzer.targets import TakesObjects, Target
from fuzzer.targets.model import Model
from fuzzer.targets.pairing import Pairing, channels_first
from mutators.device import HOST, Batch
from mutators.domain import Domain


def adapted(target: Target, seeds: Batch, name: str, domain: Domain, on_host: bool = True) -> Model:
    """Make a model that takes the batches of a domain which was made for another."""
    declared = [] if isinstance(target, TakesObjects) else target.inputs
    # A PyTorch module declares nothing, and most likely wants its channels first.
    if not declared and target.traits.channels_first:
        with suppress(InputError):
            guess = Pairing(domain, list(map(channels_first, domain.inputs)), name)
            return Model(target, seeds, name, domain, on_host=on_host, pairing=guess)
    pairing = Pairing(domain, declared, name) if declared else None
    return Model(target, seeds, name, domain, on_host=on_host, pairing=pairing)


def share_a_device(models: Sequence[Model]) -> None:
    """Move models that take the same batches to NumPy, unless all use one library."""
    if len({type(model.device) for model in models}) > 1:
        for model in models:
            model.device = HOST
