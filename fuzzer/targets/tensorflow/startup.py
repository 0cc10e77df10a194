"""Imports TensorFlow, or a Keras that may import it, quickly and without its log noise."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from fuzzer.processes.settings import default_environment, native_logs_silenced


def start_tensorflow(library: str = "tensorflow") -> Any:
    default_environment(TF_CPP_MIN_LOG_LEVEL="3")
    # Keras imports scipy.signal for audio files, and it is slow.
    with native_logs_silenced(), _import_deferred("scipy.signal"):
        return import_module(library)


@contextmanager
def _import_deferred(name: str) -> Iterator[None]:
    """Make `import name` give a proxy, which imports the module when it is first used."""
    proxy = ModuleType(name)

    def withdraw() -> None:
        if sys.modules.get(name) is proxy:
            del sys.modules[name]

    def attribute(key: str) -> Any:
        withdraw()
        return getattr(import_module(name), key)

    vars(proxy)["__getattr__"] = attribute
    sys.modules.setdefault(name, proxy)
    try:
        yield
    finally:
        withdraw()
