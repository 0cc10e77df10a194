"""Import the heavy runtimes without their log noise."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fuzzer.errors import as_input_error
from fuzzer.targets import Options


def start_tensorflow(library: str = "tensorflow") -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if library not in sys.modules:
        _import_on_first_use("scipy.signal")  # Keras takes it for audio files, and it is slow.
    with native_logs_silenced():
        return importlib.import_module(library)


def share_gpu_memory() -> None:
    """JAX would take three quarters of it at once, and leave too little for a second process."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _import_on_first_use(name: str) -> None:
    if name in sys.modules or not (spec := importlib.util.find_spec(name)) or not spec.loader:
        return
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    package, _, attribute = name.rpartition(".")
    setattr(sys.modules[package], attribute, module)


def start_keras(options: Options) -> Any:
    share_gpu_memory()
    if options.backend:
        os.environ.setdefault("KERAS_BACKEND", options.backend)
    if options.threads:
        os.environ.setdefault("PJRT_NPROC", str(options.threads))  # JAX has no other setting.
    with as_input_error("Keras cannot start", "Install its backend, or change KERAS_BACKEND."):
        return start_tensorflow("keras")


@contextmanager
def native_logs_silenced() -> Iterator[None]:
    """For libraries that write to the descriptor itself, whatever their log level."""
    saved = os.dup(2)
    with Path(os.devnull).open("w") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
