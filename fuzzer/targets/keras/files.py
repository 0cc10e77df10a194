"""Opens a Keras file with the library that wrote it.

Keras 3 refuses most Keras 2 files and changes `hard_sigmoid`, so those open with tf-keras.
"""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from fuzzer.errors import InputError, as_input_error, reason
from fuzzer.inputs.code import import_file
from fuzzer.processes.settings import default_environment
from fuzzer.targets import Options, Target
from fuzzer.targets.jax.startup import configure_jax
from fuzzer.targets.keras.adapter import is_keras_own, open_keras
from fuzzer.targets.tensorflow.startup import start_tensorflow

_PURE_FUNCTION = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|random|__operators__)\.\w+"
    r"|(?!\w*(load|function|func|print|file))\w+)"
)
_UNKNOWN_CLASS = re.compile(
    r"(?:Could not locate (?:class|function)|Unknown \w+(?: function)?:) '(.+?)'"
)


def open_keras_file(path: Path, options: Options) -> Target:
    version, config, training = _header(path)
    if config is None:
        raise InputError(
            f"{path} holds only weights, and no model. Save it whole, with model.save."
        )
    is_keras_2 = not version.startswith("3")
    if risk := next(_code_in(config, is_keras_2), None):
        options.require_trust(path, f"holds {risk}")
    if is_keras_2 and options.imports:
        default_environment(TF_USE_LEGACY_KERAS="1")  # Their layers subclass `tf.keras`.
    keras = start_tensorflow("tf_keras") if is_keras_2 else _start_keras_3(options)
    return open_keras(keras, lambda: _load(keras, path, options), training.get("loss"), options)


def _start_keras_3(options: Options) -> Any:
    configure_jax(options.threads)
    if options.backend:
        default_environment(KERAS_BACKEND=options.backend)
    with as_input_error("Keras cannot start", "Install its backend, or change KERAS_BACKEND."):
        return start_tensorflow("keras")


def _header(path: Path) -> tuple[str, Any, dict[str, Any]]:
    """The version of Keras, the model's configuration, and what it was compiled with."""
    with as_input_error(f"{path} is cut short or is not a Keras file", "Save or copy it again."):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                version = file.attrs.get("keras_version", "")
                config, training = (
                    json.loads(file.attrs.get(f"{n}_config", "null")) for n in ("model", "training")
                )
            return (
                version.decode() if isinstance(version, bytes) else version,
                config,
                training or {},
            )
        with zipfile.ZipFile(path) as archive:
            metadata, config = (
                json.loads(archive.read(f"{n}.json")) for n in ("metadata", "config")
            )
        return metadata["keras_version"], config, config.get("compile_config") or {}


def _code_in(config: Any, is_keras_2: bool) -> Iterator[str]:
    """List a configuration's references to code, as Keras 2 has no safe mode for .h5 files."""
    if isinstance(config, dict):
        kind, module = config.get("class_name"), config.get("module")
        if kind in ("Lambda", "__lambda__"):
            yield "a Lambda layer"
        elif is_keras_2 and kind == "TFOpLambda":
            if not _PURE_FUNCTION.fullmatch(function := str(config["config"].get("function"))):
                yield f"a call of tf.{function}"
        elif (
            is_keras_2
            and module
            and str(module).split(".")[0] not in ("keras", "tf_keras", "builtins")
        ):
            yield f"an import of {module}"
    for value in (
        config.values() if isinstance(config, dict) else config if isinstance(config, list) else ()
    ):
        yield from _code_in(value, is_keras_2)


def _load(keras: Any, path: Path, options: Options) -> Any:
    custom = {
        name: value
        for file in options.imports
        for name, value in vars(import_file(file)).items()
        if callable(value) and not is_keras_own(value)
    }
    try:
        return keras.saving.load_model(
            str(path), custom, compile=False, safe_mode=not options.trust
        )
    except Exception as error:
        if "safe_mode=False" in str(error):
            options.require_trust(path, "holds a Python object")
        if missing := _UNKNOWN_CLASS.search(str(error)):
            problem = f"uses the custom {missing[1]!r}. Name its file with --import FILE.py"
        else:
            problem = f"cannot be loaded: {reason(error)}. Save it again"
        raise InputError(f"{path} {problem}.") from error
