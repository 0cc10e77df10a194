"""Maps a call of a torch function, method or ATen operator to a neutral kind and its operands."""

from functools import cache
from typing import Any

import torch

from fuzzer.graph.kinds import kinds_by_native_name

_KINDS = kinds_by_native_name(
    exp="exp", expm1="expm1", sinh="sinh", cosh="cosh", log="log", log_base="log2 log10",
    log1p="log1p", xlogy="xlogy", hypot="hypot", angle="angle", erfinv="erfinv",
    div="div divide true_divide truediv", reciprocal="reciprocal",
    floor_div="floor_divide floordiv", mod="remainder fmod mod", sqrt="sqrt", rsqrt="rsqrt",
    pow="pow float_power", acos="acos arccos", asin="asin arcsin", atanh="atanh arctanh",
    acosh="acosh arccosh", atan2="atan2 arctan2", gamma="lgamma digamma",
    logit="logit special_logit", softmax="softmax", log_softmax="log_softmax", add="add",
    sub="sub subtract", mul="mul multiply", neg="neg negative", abs="abs absolute", square="square",
    logsumexp="logsumexp", product="prod cumprod", cholesky="linalg_cholesky_ex cholesky",
    inverse="linalg_inv_ex", solve="linalg_solve_ex linalg_solve_triangular", det="linalg_det det",
    slogdet="linalg_slogdet slogdet", logdet="logdet", svd="linalg_svd svd",
    eigh="linalg_eigh", qr="linalg_qr qr",
    linear="linear matmul mm bmm addmm einsum conv1d conv2d conv3d convolution", sum="sum cumsum",
    mean="mean adaptive_avg_pool1d adaptive_avg_pool2d",
    norm="norm linalg_norm linalg_vector_norm frobenius_norm std var var_mean std_mean",
    relu="relu",
    sigmoid="sigmoid", tanh="tanh", max="maximum clamp_min",
    min="minimum clamp_max", clip="clamp clip", reduce_max="amax", reduce_min="amin",
    max_pool="max_pool1d max_pool2d max_pool3d", compare="eq ne lt le gt ge greater less",
    identity="clone contiguous detach dropout alias data lift_fresh_copy",
    cast="to float double half bfloat16 long int bool type type_as to_copy as_tensor",
    reshape="view reshape flatten unflatten squeeze unsqueeze transpose permute t T mT expand "
    "unsafe_view expand_as view_as reshape_as repeat tile movedim moveaxis swapaxes broadcast_to "
    "flip",
    concat="cat concat concatenate stack",
    slice="slice select narrow split split_with_sizes chunk unbind",
    gather="getitem index gather index_select embedding masked_select", where="where masked_fill",
    is_finite="isnan isinf isfinite", replace="nan_to_num",
    logical_and="and logical_and bitwise_and", logical_or="or logical_or bitwise_or",
    logic="xor invert logical_not bitwise_not",
    shape="zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty",
    random="rand randn rand_like randn_like normal bernoulli",
)  # fmt: skip
_REVERSED = {"rsub": "sub", "rdiv": "div", "rtruediv": "div", "rpow": "pow", "rmod": "mod"}
_ALIASES = {
    "radd": "add",
    "rmul": "mul",
    **{f"i{name}": name for name in ("add", "sub", "mul", "div", "truediv", "pow")},
}
_BINARY = {"add", "sub", "mul", "div", "pow", "max", "min", "mod", "floor_div", "xlogy", "compare"}
_OPERAND_KEYWORDS = (
    "condition",
    "input",
    "self",
    "mask",
    "other",
    "exponent",
    "value",
    "min",
    "max",
)


@cache
def native_name(func: Any) -> str:
    name = getattr(func, "__name__", "call")
    if name == "__get__":  # A property, such as `x.T`.
        name = getattr(func.__self__, "__name__", name)
    return name.split(".")[0].strip("_")


def kind_named(native: str) -> str:
    return _KINDS.get(_REVERSED.get(native) or _ALIASES.get(native, native), native)


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def neutral_call(native: str, args: Any, kwargs: Any, result: Any) -> tuple[str, list[Any]]:
    """Give a call's kind, and its operands in that kind's order, with numbers as tensors."""
    tensors = tensors_in([*args, *(value for key, value in kwargs.items() if key != "out")])
    kind = kind_named(native)
    operands = [*args, *(kwargs[key] for key in _OPERAND_KEYWORDS if key in kwargs)]
    if native in ("max", "min"):
        kind = native if len(tensors) == 2 else f"reduce_{native}"
    if kind == "clip":
        limits = dict(zip(("min", "max"), args[1:], strict=False)) | kwargs
        given = {key: limits[key] for key in ("min", "max") if limits.get(key) is not None}
        kind = "clip" if len(given) == 2 else "max" if "min" in given else "min"
        operands = [tensors[0], *given.values()]
    elif kind == "where" and len(operands) == 3:
        first, second, third = operands
        if native == "masked_fill":
            operands = [second, third, first]
        elif first.dtype != torch.bool:  # The method: `x.where(condition, y)`.
            operands = [second, first, third]
    elif kind in _BINARY and len(operands) == 2 and kwargs.get("alpha", 1) == 1:
        kind = "floor_div" if kwargs.get("rounding_mode") else kind
        operands = operands[::-1] if native in _REVERSED else operands
    elif kind in (*_BINARY, "where"):
        return native.title(), tensors
    else:
        return _tensors_only(kind, native, tensors, result)
    dtype = result.dtype if result.is_floating_point() else torch.float64
    return kind, [
        v if isinstance(v, torch.Tensor) else torch.tensor(v, dtype=dtype) for v in operands
    ]


def _tensors_only(kind: str, native: str, tensors: list[Any], result: Any) -> tuple[str, list[Any]]:
    if not tensors:
        return kind if kind == "random" else "constant", tensors
    if kind == "cast":
        narrows = result.dtype == torch.float16 != tensors[0].dtype
        return "to_float16" if narrows else kind, tensors[:1]
    if native == "embedding":
        return kind, sorted(tensors, key=lambda tensor: not tensor.is_floating_point())
    return kind, tensors[:1] if kind in ("identity", "reshape") else tensors
