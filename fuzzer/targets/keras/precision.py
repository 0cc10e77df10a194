"""A copy of a Keras model under another dtype policy."""

import inspect
from typing import Any

from fuzzer.errors import as_input_error
from fuzzer.targets import Options
from fuzzer.targets.keras import compat

_REPLACED = ("float32", "float16", "mixed_float16", "mixed_bfloat16")
_POLICIES = {"autocast": "mixed_float16"}


def rebuilt(keras: Any, model: Any, options: Options) -> Any:
    """Rebuild the model in `options.precision`. The caller copies the weights in."""
    assert options.precision
    policy, precision = _POLICIES.get(options.precision, options.precision), keras.mixed_precision
    classes = {type(layer).__name__: type(layer) for layer in compat.all_layers(model)}
    functions = (vars(layer).get("activation") for layer in compat.all_layers(model))
    classes |= {each.__name__: each for each in functions if hasattr(each, "__name__")}
    before = precision.global_policy()
    precision.set_global_policy(policy)  # For the layers that other layers make.
    try:
        with as_input_error(
            f"The model cannot be rebuilt in {policy}",
            "Build it under that policy yourself, and fuzz that model.",
        ):
            config = _under(keras.saving.serialize_keras_object(model), policy)
            config.pop("compile_config", None)
            taken = inspect.signature(type(model).__init__).parameters
            if (
                not any(each.kind == each.VAR_KEYWORD for each in taken.values())
                and "layers" not in config["config"]
            ):
                config["config"] = {k: v for k, v in config["config"].items() if k in taken}
            return keras.saving.deserialize_keras_object(config, classes, safe_mode=False)
    finally:
        precision.set_global_policy(before)


def _under(config: Any, policy: str) -> Any:
    """Set a configuration's dtype policy. Inputs and deliberate casts keep their dtype."""
    if isinstance(config, list | tuple):
        return type(config)(_under(each, policy) for each in config)
    if not isinstance(config, dict):
        return config
    changed = {key: _under(value, policy) for key, value in config.items()}
    dtype = config.get("dtype")
    name = dtype.get("config", {}).get("name") if isinstance(dtype, dict) else dtype
    if "trainable" in config and name in _REPLACED:
        changed["dtype"] = policy
    return changed
