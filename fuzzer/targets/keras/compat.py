"""Every use of Keras's private members, and the tests that tell Keras 2 from Keras 3."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def is_keras_3(keras: Any) -> bool:
    return hasattr(keras, "StatelessScope")


def all_layers(model: Any) -> list[Any]:
    """List a model and its layers at any depth. The public `layers` misses a custom layer's."""
    return list(model._flatten_layers())


def parts_of(layer: Any) -> list[Any]:
    """List the layers directly inside one, and the bare operations of a functional model."""
    layers = layer._flatten_layers(include_self=False, recursive=False)
    return list(dict.fromkeys([*layers, *getattr(layer, "operations", ())]))


def refresh_constants(model: Any) -> None:
    """Derive anew what layers such as Normalization compute from their weights."""
    for layer in all_layers(model):
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()


@contextmanager
def patched(layer: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute for a while, unseen by Keras, which would track it as a new part."""
    own = vars(layer)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
