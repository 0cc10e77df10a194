"""Choose the adapter for a model, and import only the runtime that it needs."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.code import import_file
from fuzzer.inputs.size_limits import require_holdable
from fuzzer.processes.settings import undo_on_return
from fuzzer.targets import Options, Target
from fuzzer.targets.huggingface.folder import is_saved_model
from fuzzer.targets.python.plugin import is_adapter, open_adapter

FORMATS = (
    ".keras, .h5, a SavedModel folder, .tflite, .onnx, .pt2, XGBoost's .json or .ubj, "
    "LightGBM's .txt, CatBoost's .cbm or .json, .pkl, .joblib, a transformers folder, "
    "hf:NAME or FILE.py:NAME"
)
_EXTRAS = {
    "torch": "torch",
    "xgboost": "trees",
    "lightgbm": "trees",
    "catboost": "catboost",
    "joblib": "sklearn",
    "jax": "jax",
    "transformers": "transformers",
}


def open_target(
    model: Path | Any, options: Options, processor: Path | None = None, name: str = ""
) -> Target:
    """Open a file, a folder or an object in memory with the adapter that suits it."""
    try:
        if processor or (isinstance(model, Path) and is_saved_model(model)):
            from fuzzer.targets.huggingface.opening import open_processed

            return open_processed(model, processor or model, options, name)
        target = (_open_file if isinstance(model, Path) else _open_object)(model, options)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise InputError(
            f"{name or model} needs {error.name}. "
            f"Install it, or modelfuzz's `{_EXTRAS[error.name]}` extra."
        ) from error
    require_holdable(target.inputs, name or str(model if isinstance(model, Path) else "The model"))
    runtime = target.environment["runtime"]
    if options.precision and not target.traits.has_precisions:
        raise InputError(
            f"Only Keras, PyTorch and ONNX models can be run in {options.precision}, and this one "
            f"runs in {runtime}. Use the model that it was made from, or convert it yourself."
        )
    return target


def _open_file(path: Path, options: Options) -> Target:
    suffix = path.suffix.lower()
    if path.is_dir():
        from fuzzer.targets.tensorflow.startup import start_tensorflow

        if not (path / "saved_model.pb").is_file():
            raise InputError(
                f"{path} is a folder with no saved_model.pb. Name the model's own file."
            )
        start_tensorflow()
        from fuzzer.targets.tensorflow.saved_model import open_saved_model

        return open_saved_model(path, options)
    if suffix in (".keras", ".h5", ".hdf5"):
        from fuzzer.targets.keras.files import open_keras_file

        return open_keras_file(path, options)
    if is_onnx(path):
        from fuzzer.targets.onnx.adapter import open_onnx

        return open_onnx(path, options)
    if suffix in (".tflite", ".lite"):
        from fuzzer.targets.tflite.adapter import TfliteTarget

        return TfliteTarget(path, options)
    if suffix == ".pt2":
        options.require_trust(path, "holds pickles")
        from fuzzer.targets.torch.models import open_export

        return open_export(path, options)
    if suffix in (".pkl", ".pickle", ".joblib"):
        return _open_object(_unpickled(path, options), options)
    if suffix in (".json", ".ubj", ".txt", ".lgb", ".model", ".bst", ".xgb", ".cbm"):
        from fuzzer.targets.boosters.adapter import open_tree_file

        return open_tree_file(path, options)
    if suffix in (".pt", ".pth", ".ckpt", ".safetensors"):
        raise InputError(
            f"{path} is a checkpoint, which does not say how to call the model. Export it with "
            "torch.export.save, or build the module in a Python file and name it as FILE.py:NAME."
        )
    raise InputError(f"{path} is not a kind of model that can be read. Use {FORMATS}.")


def is_onnx(path: Path) -> bool:
    return path.name.lower().endswith((".onnx", ".onnx.gz"))


def _unpickled(path: Path, options: Options) -> Any:
    options.require_trust(path, "is a pickle")
    import joblib

    # A pickle made by a script looks for its classes in `__main__`.
    for file in options.imports:
        _lend(sys.modules, {file.stem: import_file(file)})
        _lend(vars(sys.modules["__main__"]), vars(sys.modules[file.stem]))
    with as_input_error(
        f"{path} cannot be loaded", "Name its classes' file with --import, or save it again."
    ):
        return joblib.load(path)


def _lend(namespace: dict[str, Any], values: dict[str, Any]) -> None:
    """Add the names that a namespace lacks, until the API returns."""
    for name in values.keys() - namespace.keys():
        namespace[name] = values[name]
        undo_on_return(namespace.pop, name, None)


def _open_object(model: Any, options: Options) -> Target:
    options = replace(options, trust=True)  # Its code is already running.
    if is_instance(model, "keras", "Model") or is_instance(model, "tf_keras", "Model"):
        from fuzzer.targets.keras.adapter import open_keras

        library = sys.modules["keras" if is_instance(model, "keras", "Model") else "tf_keras"]
        return open_keras(library, lambda: model, getattr(model, "loss", None), options)
    if is_instance(model, "torch.nn", "Module") or is_instance(
        model, "torch.export", "ExportedProgram"
    ):
        from fuzzer.targets.torch.models import open_module

        return open_module(model, options)
    if is_instance(model, "xgboost", "Booster") or is_instance(model, "lightgbm", "Booster"):
        from fuzzer.targets.boosters.adapter import open_booster

        return open_booster(model, options)
    if is_instance(model, "catboost", "CatBoost"):
        from fuzzer.targets.boosters.catboost import CatBoostTarget

        return CatBoostTarget(model, options)
    if is_adapter(model):
        return open_adapter(model, options)
    if hasattr(model, "fit") and any(hasattr(model, name) for name in ("predict", "transform")):
        from fuzzer.targets.sklearn.adapter import EstimatorTarget

        return EstimatorTarget(model, options)
    if callable(model) and not isinstance(model, type):
        if "jax" in sys.modules:
            from fuzzer.targets.jax.function import JaxFunctionTarget

            return JaxFunctionTarget(model, options)
        from fuzzer.targets.python.function import FunctionTarget

        return FunctionTarget(model, options)
    raise InputError(f"{model!r:.80} is no model or function. Pass one, or a path: {FORMATS}.")


def is_instance(model: Any, module: str, name: str) -> bool:
    """Test for a library's class, without importing the library."""
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))
