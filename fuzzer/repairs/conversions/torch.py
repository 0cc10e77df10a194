"""For PyTorch, a Python file that lists the modules to keep in float32, and applies that list.

What is tested is the model that this very file makes.
"""

import runpy
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fuzzer.repairs.conversions.converter import FLOAT16_ROOM, Layer, arithmetic
from fuzzer.repairs.files import MARK
from fuzzer.repairs.probe import Probe
from fuzzer.targets.torch.ops import tensors_in
from mutators.device import Batch

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_DYNAMIC = (nn.Linear, nn.LSTM, nn.GRU)
_HEADER = """\"\"\"{mark} `convert` gives a copy of the {kind} in {precision}.\"\"\"

import copy

import torch

KEEP_IN_FLOAT32 = [{names}]
"""
_HALF = """

def convert(model):
    converted = copy.deepcopy(model).to(torch.{precision})
    for name in KEEP_IN_FLOAT32:
        converted.set_submodule(name, copy.deepcopy(model.get_submodule(name)))
    for name, layer in converted.named_modules():
        if not name or name in KEEP_IN_FLOAT32 or not list(layer.children()):
            dtype = torch.float32 if name in KEEP_IN_FLOAT32 else torch.{precision}
            layer.register_forward_pre_hook(casting_to(dtype), with_kwargs=True)
    return converted


def casting_to(dtype):
    def cast(value):
        return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value

    def hook(layer, args, kwargs):
        return tuple(map(cast, args)), {{name: cast(value) for name, value in kwargs.items()}}

    return hook
"""
_DYNAMIC_INT8 = """

def convert(model):
    from torch.ao import quantization

    kinds = torch.nn.Linear, torch.nn.LSTM, torch.nn.GRU
    layers = {{
        name: quantization.per_channel_dynamic_qconfig
        for name, layer in model.named_modules()
        if type(layer) in kinds and name not in KEEP_IN_FLOAT32
    }}
    return quantization.quantize_dynamic(copy.deepcopy(model).cpu().eval(), layers)
"""
_STATIC_INT8 = """

def convert(model, calibration):
    \"\"\"`calibration` is a list of usual calls, each a tuple of tensors.\"\"\"
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    mapping = get_default_qconfig_mapping()
    for name in KEEP_IN_FLOAT32:
        mapping.set_module_name(name, None)
    observed = quantize_fx.prepare_fx(copy.deepcopy(model).cpu().eval(), mapping, calibration[0])
    with torch.no_grad():
        for arguments in calibration:
            observed(*arguments)
    return quantize_fx.convert_fx(observed)
"""


class TorchRecipe:
    suffix = ".py"

    def __init__(self, probe: Probe, precision: str) -> None:
        self._module, self._probe, self.precision = probe.original, probe, precision
        self.costly_recipes: list[str] = []
        units = dict(_units(self._module))
        is_int8 = precision == "int8"
        self.is_calibrated = is_int8 and any(isinstance(e, _CONVOLUTIONS) for e in units.values())
        if not is_int8:
            self._body, self.recipes = _HALF, [f"{precision}, with each module's inputs cast"]
        elif self.is_calibrated:
            self._body, self.recipes = _STATIC_INT8, ["static, with a scale for each channel"]
        else:
            self._body, self.recipes = _DYNAMIC_INT8, ["dynamic, with a scale for each channel"]
            units = {name: unit for name, unit in units.items() if type(unit) in _DYNAMIC}
        self._units = units
        work = dict.fromkeys(units, 0.0)
        for name, operands, results in self._calls(probe.feeds(probe.seed_rows(1))[0]):
            sizes = [each.numel() for each in (*operands[:1], *units[name].parameters())]
            is_product = isinstance(units[name], (*_CONVOLUTIONS, *_DYNAMIC))
            work[name] += arithmetic(sizes, sum(each.numel() for each in results), is_product)
        self.layers = [
            Layer(name, type(unit).__name__, sum(p.numel() for p in unit.parameters()), work[name])
            for name, unit in units.items()
            if work[name]
        ]

    def out_of_range(self, feeds: Sequence[Batch]) -> set[str]:
        calls = (call for feed in feeds for call in self._calls(feed))
        return {
            name
            for name, operands, results in (calls if self.precision == "float16" else ())
            if any(map(_is_large, (*operands, *results)))
        }

    def convert(
        self, recipe: str, kept: Collection[str], calibration: Sequence[Batch], path: Path
    ) -> Any:
        names = "".join(f"\n    {each.name!r}," for each in self.layers if each.name in kept)
        code = (_HEADER + self._body).format(
            mark=MARK,
            kind=type(self._module).__name__,
            precision=self.precision,
            names=names and f"{names}\n",
        )
        path.write_text(code, "utf-8")
        calls = [tuple(map(torch.tensor, feed.values())) for feed in calibration]
        convert = runpy.run_path(str(path))["convert"]
        return convert(self._module, calls) if self.is_calibrated else convert(self._module)

    def _calls(self, feed: Batch) -> list[tuple[str, list[Any], list[Any]]]:
        """Run the original, and give each unit's name, operands and results."""
        calls, names = [], {id(unit): name for name, unit in self._units.items()}

        def note(unit: Any, args: Any, kwargs: Any, result: Any) -> None:
            operands = tensors_in([*args, *kwargs.values()])
            calls.append((names[id(unit)], operands, tensors_in(result)))

        with ExitStack() as hooks, suppress(Exception):  # A finding may be an exception.
            for unit in self._units.values():
                hooks.enter_context(unit.register_forward_hook(note, with_kwargs=True))
            self._probe.target.predict(feed)
        return calls


def _units(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the innermost modules. Attention reads its parts' weights, and so is one."""
    for name, child in module.named_children():
        if isinstance(child, nn.MultiheadAttention) or not list(child.children()):
            yield prefix + name, child
        else:
            yield from _units(child, f"{prefix}{name}.")


def _is_large(tensor: Any) -> bool:
    return tensor.is_floating_point() and bool((tensor.abs().nan_to_num(0, 0) > FLOAT16_ROOM).any())
