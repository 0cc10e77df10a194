"""Find uses of a module's input that watching its torch functions does not show.

TorchScript, `vmap` and extensions compute out of sight, and their results would pass for
constants. Python code can branch on a value, and a module can keep one for its next call.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fuzzer.targets.torch import compat
from fuzzer.targets.torch.ops import native_name
from mutators.device import Batch

_TELLS_NO_VALUE = re.compile(
    r"(sym_)?(size|numel|stride|storage_offset)|shape|n?dim(ension)?|nelement|len|d?type|device"
    r"|get_device|layout|(element_|item)size|(requires_|retain_)?grad(_fn)?|(has_)?names|hash|base"
    r"|version|result_type|register_hook|assert_tensor_metadata|setitem|is_(?!nonzero)\w+"
)
"""Of the calls that give no tensor, those that are known to be harmless."""
_TAKES_ONLY_A_SHAPE = re.compile(r"(zeros|ones|full|empty)_like|new_(zeros|ones|full|empty)")


def first_escape(call: Callable[[Batch], Batch], copy_inputs: Callable[[], Batch]) -> str | None:
    """Describe the first use that is not seen, in words that complete 'a model that ...'."""
    taint = _Taint()
    for _ in range(2):  # What the first call leaves behind is news to the second.
        inputs = copy_inputs()
        taint.seen.clear()
        taint.note(inputs.values())
        taint.mark(inputs.values())
        with _Functions(taint), _Operators(taint):
            outputs = call(inputs)
        taint.require_seen(outputs.values())
    return next(iter(taint.escapes), None)


class _Taint:
    """The storages whose contents depend on the input."""

    def __init__(self) -> None:
        self.seen: dict[int, Any] = {}
        """The tensors that a watched function gave. Holding one keeps its id unique."""
        self.escapes: list[str] = []
        self.is_watched = False
        self._storages: dict[int, Any] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        before, self.is_watched = self.is_watched, True
        try:
            yield
        finally:
            self.is_watched = before

    def note(self, tensors: Iterable[Any]) -> None:
        self.seen |= {id(each): each for each in tensors}

    def mark(self, tensors: Iterable[Any]) -> None:
        self._storages |= {compat.storage_id(each): each for each in tensors}

    def touches(self, tensors: Iterable[Any]) -> bool:
        return any(compat.storage_id(each) in self._storages for each in tensors)

    def require_seen(self, tensors: Iterable[Any]) -> None:
        if self.touches(each for each in tensors if id(each) not in self.seen):
            self.escapes.append(
                "keeps a value for its next call, or passes one on out of sight, as `vmap` does"
            )


class _Functions(TorchFunctionMode):
    def __init__(self, taint: _Taint) -> None:
        super().__init__()
        self._taint = taint

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        taint, operands, name = self._taint, _tensors(args, kwargs), native_name(func)
        if taint.is_watched:
            return func(*args, **(kwargs or {}))
        with taint.watching():
            taint.require_seen(operands)
            results = _tensors(result := func(*args, **(kwargs or {})))
            taint.note(results)
            name = func.__self__.__name__ if name == "set" else name
            if not results and not _TELLS_NO_VALUE.fullmatch(name) and taint.touches(operands):
                taint.escapes.append(f"hands a tensor's values to Python code, through {name!r}")
        return result


class _Operators(compat.OperatorMode):
    """Follows the input through ATen's operators, whoever calls them."""

    def __init__(self, taint: _Taint) -> None:
        super().__init__()
        self._taint = taint

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        taint, name, is_watched = self._taint, native_name(func), self._taint.is_watched
        with taint.watching():
            result = func(*args, **(kwargs or {}))
            if taint.touches(_tensors(args, kwargs)):
                if not is_watched:
                    taint.escapes.append(f"calls {name!r} out of sight, as TorchScript does")
                if not _TAKES_ONLY_A_SHAPE.fullmatch(name):
                    taint.mark(_tensors(result))
        return result


def _tensors(*values: Any) -> list[Any]:
    return [leaf for leaf in compat.leaves(values) if isinstance(leaf, torch.Tensor)]
