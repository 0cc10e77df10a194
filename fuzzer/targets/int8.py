"""An int8 twin, made with the model's own framework and calibrated on the seeds."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.processes.phases import phase
from fuzzer.processes.settings import native_logs_silenced
from fuzzer.targets import Conversion, Quantizable
from fuzzer.targets.model import Model
from mutators.device import Batch, spread_rows

_CALIBRATION_ROWS = 100
_REMEDY = "Convert it yourself, and name that file with --against."


def to_int8(original: Any, model: Model, sample: Batch, folder: Path) -> Conversion:
    """Convert `original`, the path or the object behind `model`, as `Quantizable` describes."""
    if not isinstance(model.target, Quantizable):
        raise InputError(
            "--against int8 converts ONNX files, torch.nn.Module objects, SavedModels, and Keras "
            f"models on TensorFlow. {model.name} is none of these. {_REMEDY}"
        )
    with phase(f"Converting {model.name} to int8"), converting(model.name, "int8", folder):
        return model.target.to_int8(original, sample, folder)


@contextmanager
def converting(name: str, precision: str, folder: Path) -> Iterator[None]:
    """Around a framework's converter, which prints, warns and leaves temporary files."""
    with (
        as_input_error(f"{name} cannot be converted to {precision}", _REMEDY),
        native_logs_silenced(),
        redirect_stdout(StringIO()),
        warnings.catch_warnings(action="ignore"),
        _temporary_files_in(folder),
    ):
        yield


def calibration_seeds(count: int) -> np.ndarray:
    return spread_rows(count, _CALIBRATION_ROWS)


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    """Keep a converter's copies of the model in `folder`, which is removed even after a kill."""
    before, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = before
