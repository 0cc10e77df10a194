"""The rules for ONNX's operations that resample or mix neighbouring pixels."""

from functools import partial
from itertools import product

import numpy as np

from fuzzer.gradients.layers import per_channel, plus
from fuzzer.gradients.moves import resampled
from fuzzer.gradients.tape import Value, plain
from fuzzer.gradients.windows import deconvolved
from fuzzer.graph.forms import Unsupported, Window
from fuzzer.targets.onnx.gradients.calls import Call, first

_RESAMPLING = (
    "mode", "nearest_mode", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
    "antialias", "extrapolation_value",
)  # fmt: skip


def transposed_convolution(call: Call, x: Value, kernel: Value, bias: Value = None) -> Value:
    call.dismiss("kernel_shape")
    size, lengths = kernel.shape[2:], call.site.lengths(x, kernel, bias)
    strides, dilations = (tuple(call.get(n, [1] * len(size))) for n in ("strides", "dilations"))
    before, extra = call.get("pads", [0] * len(size))[: len(size)], call.get("output_padding", 0)
    padding = call.get("auto_pad", "NOTSET")
    if call.get("output_shape") or padding.startswith("SAME"):
        full = np.subtract(x.shape[2:], 1) * strides + np.subtract(size, 1) * dilations + 1 + extra
        before = (((full - lengths).clip(min=0) + (padding != "SAME_UPPER")) // 2).tolist()
    window = Window(size, strides, tuple(before), dilations)
    result = deconvolved(x, kernel, call.get("group", 1), window, lengths)
    return plus(result, per_channel(bias, x.ndim))


def resize(call: Call, x: Value, *operands: np.ndarray | None) -> Value:
    """Resize one axis after another, by the weights that ONNX Runtime gives an identity matrix."""
    has_region = call.site.opset >= 11
    scales, sizes = first(2, operands[has_region:])
    scales = np.asarray(call.get("scales", scales))
    if call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("keeps the aspect ratio, which no rule knows")
    if call.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unsupported("crops, which no rule knows")
    call.dismiss(*_RESAMPLING)
    is_sized = sizes is not None and sizes.size > 0
    targets = sizes if is_sized else scales.astype(np.float32)

    def weights(length: int, target: np.generic) -> np.ndarray:
        wanted = np.array([1, 1, length, target] if is_sized else [1, 1, 1, target], target.dtype)
        empty = [np.zeros(0, np.float32)] * (has_region + is_sized)
        given: list[Value] = [np.eye(length, dtype=np.float32)[None, None], *empty, wanted]
        if call.site.opset >= 13:
            given[1:-1] = [None] * len(empty)
        if call.site.opset < 9:
            raise Unsupported("is of an opset that no rule knows")
        return call.like(call.site.node.op_type, given, _RESAMPLING).run(*given)[0][0, 0]

    for axis, target in zip(call.get("axes", range(x.ndim)), targets, strict=True):
        if target != (x.shape[axis] if is_sized else 1):
            key = x.shape[axis], target
            x = resampled(x, axis, call.site.once(key, partial(weights, *key)))
    return x


def grid_sample(call: Call, x: Value, grid: Value) -> Value:
    mode, padding = call.get("mode", "linear"), call.get("padding_mode", "zeros")
    if mode not in ("linear", "bilinear") or padding == "reflection":
        raise Unsupported(f"samples by {mode!r} with {padding!r}, which no rule knows")
    lengths = np.array(x.shape[:1:-1], x.dtype)
    span = lengths - 1 if call.get("align_corners") else lengths
    places = (grid * span + lengths - 1) / 2
    places = places.clip(0, lengths - 1) if padding == "border" else places
    low, pixels = np.floor(plain(places)), np.moveaxis(x, 1, -1)
    rows = np.arange(len(x)).reshape(-1, *[1] * len(lengths))
    result: Value = None
    for offset in product((0, 1), repeat=len(lengths)):
        corner = low + np.array(offset, x.dtype)
        inside = corner.clip(0, lengths - 1)
        shares = np.where(offset, places - low, 1 - (places - low)) * (inside == corner)
        share = shares[..., :1]
        for axis in range(1, len(lengths)):
            share = share * shares[..., axis : axis + 1]
        result = plus(pixels[rows, *np.moveaxis(inside.astype(int), -1, 0)[::-1]] * share, result)
    return np.moveaxis(result, -1, 1)


def local_response_norm(call: Call, x: Value) -> Value:
    size, channels = call["size"], np.arange(x.shape[1])
    offsets = channels[:, None] - channels
    sums = resampled(np.square(x), 1, (-((size - 1) // 2) <= offsets) & (offsets <= size // 2))
    scale = call.get("bias", 1.0) + call.get("alpha", 1e-4) / size * sums
    return x * scale ** -call.get("beta", 0.75)
