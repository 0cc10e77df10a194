"""Read the configuration files of Hitachi's DeepSaucer."""

import json
import math
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import plain
from fuzzer.inputs.text_files import read_text

DEFAULT_RATIO = 100
_MOST_RATIO = 100_000
_PATHS = {"data_list_path": "spec", "prop_path": "property", "cond_path": "condition"}
_NUMBERS = {
    "search_range_ratio": ("ratio", 1, _MOST_RATIO),
    "system_timeout": ("timeout", 0, math.inf),
    "search_timeout": ("probe_timeout", 0, math.inf),
}
_IGNORED = {
    **dict.fromkeys(
        ("splitting", "vol_ratio", "permutation_list_max", "extend_arg", "buffer_range_ratio"),
        "ranges are always narrowed and split by proof",
    ),
    "mode": "the model says whether it is a classifier, whose outputs are then its probabilities",
    **dict.fromkeys(("conv_file_path", "conv_func_name"), "conversion is off"),
}
_KEYS = [*_PATHS, *_NUMBERS, *_IGNORED, "extract_range", "conversion"]


@dataclass
class Config:
    spec: Path | None = None
    property: Path | None = None
    condition: Path | None = None
    ranges: bool = False
    ratio: float = DEFAULT_RATIO
    timeout: float | None = None
    probe_timeout: float = math.inf
    """For each of the proofs that narrow a range."""
    notes: list[str] = field(default_factory=list)


def read_config(path: Path) -> Config:
    with as_input_error(f"{path} cannot be read as JSON", "Check the path and the syntax."):
        record = json.loads(read_text(path))
    if not isinstance(record, dict):
        raise InputError(
            f'{path} is no configuration. Write {{"data_list_path": ..., "prop_path": ...}}.'
        )
    config, ignored = Config(), dict[str, list[str]]()
    for key, value in ((plain(key), value) for key, value in record.items() if value is not None):
        if key in _IGNORED or not (key in _KEYS or get_close_matches(key, _KEYS, 1, 0.8)):
            ignored.setdefault(_IGNORED.get(key, "no such key is known"), []).append(key)
        else:
            _apply(config, key, value, path)
    config.notes = [f"{path}: ignored {', '.join(keys)}: {why}." for why, keys in ignored.items()]
    return config


def _apply(config: Config, key: str, value: Any, path: Path) -> None:
    def require(is_valid: bool, what: str) -> None:
        if not is_valid:
            raise InputError(f"{path}: {key} is {value!r}. It must be {what}.")

    if key in _PATHS:
        require(isinstance(value, str), "a path, relative to this file")
        setattr(config, _PATHS[key], path.parent / value.replace("\\", "/") if value else None)
    elif key in _NUMBERS:
        name, above, most = _NUMBERS[key]
        is_valid = type(value) in (int, float) and above < value <= most
        require(
            is_valid, f"a number above {above}" + (f", up to {most:,}" if most < math.inf else "")
        )
        setattr(config, name, value)
    elif key == "extract_range":
        require(isinstance(value, bool), "true or false")
        config.ranges = value
    elif key == "conversion":
        require(value is False, "false. To compare two rows, use increasing or independent")
    else:
        close = get_close_matches(key, _KEYS, 1)[0]
        raise InputError(f"{path}: there is no key {key!r}. Did you mean {close!r}?")
