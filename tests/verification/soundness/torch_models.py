"""Seeded random PyTorch modules, which draw every option of every call that can be lowered."""

import numpy as np
import torch
from torch.nn import functional
from verification.soundness.judging import Subject


class Draw:
    """Gives the same choices and weights in each call of the module."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.generator.integers(len(options))]

    def some(self, low, high, count):
        """One number for all axes, or one for each."""
        numbers = self.generator.integers(low, high + 1, count).tolist()
        return self.pick(numbers[0], tuple(numbers))

    def normal(self, *shape):
        return torch.from_numpy(np.asarray(self.generator.normal(0, 0.7, shape), "f"))


def windowed(name):
    return lambda x: getattr(functional, f"{name}{x.ndim - 2}d")


def conv(d, x):
    count, groups = x.ndim - 2, d.pick(1, 2, x.shape[1])
    kernel = d.normal(
        groups * d.pick(1, 3), x.shape[1] // groups, *d.generator.integers(1, 4, count)
    )
    padding = d.pick("same", "valid", d.some(0, 2, count))
    stride = 1 if padding == "same" else d.some(1, 3, count)
    bias = d.pick(None, d.normal(len(kernel)))
    return windowed("conv")(x)(x, kernel, bias, stride, padding, d.some(1, 2, count), groups)


def average_pool(d, x):
    count = x.ndim - 2
    window = d.some(2, 3, count), d.pick(None, d.some(1, 3, count)), d.some(0, 1, count)
    divisor = [d.pick(None, None, 5)] * (count > 1)
    ceil_mode, counts_padding = d.pick(False, True, True), d.pick(False, True, True)
    return windowed("avg_pool")(x)(x, *window, ceil_mode, counts_padding, *divisor)


def max_pool(d, x):
    count = x.ndim - 2
    window = d.some(2, 3, count), d.pick(None, d.some(1, 3, count)), d.some(0, 1, count)
    return windowed("max_pool")(x)(x, *window, d.some(1, 2, count), ceil_mode=d.pick(False, True))


def batch_norm(d, x):
    mean, variance, scale, offset = d.normal(4, x.shape[1])
    weights = d.pick(None, scale), d.pick(None, offset)
    return functional.batch_norm(x, mean, variance.abs(), *weights, eps=d.pick(1e-2, 0.5))


def reduction(d, x):
    name, axes, keeps = d.pick("sum", "mean", "amax"), d.pick(-1, 1, (1, -1)), d.pick(False, True)
    spelt = d.pick({"dim": axes, "keepdim": keeps}, {"axis": axes, "keepdims": keeps})
    return getattr(x, name)(**spelt)


def addmm(d, x):
    x, scales = x.flatten(1), {"beta": d.pick(1, 0.5), "alpha": d.pick(1, -3)}
    return torch.addmm(d.normal(4), x, d.normal(x.shape[1], 4), **scales)


STEPS = {
    "conv": conv,
    "average pool": average_pool,
    "max pool": max_pool,
    "batch norm": batch_norm,
    "reduction": reduction,
    "addmm": addmm,
    "adaptive pool": lambda d, x: windowed(d.pick("adaptive_avg_pool", "adaptive_max_pool"))(x)(
        x, [d.pick(1, n, n // 2 if n % 2 == 0 else 1) for n in x.shape[2:]]
    ),
    "max": lambda d, x: d.pick(x.max(1).values, x.max(dim=-1, keepdim=True)[0], x.maximum(-x / 2)),
    "linear": lambda d, x: functional.linear(
        x, d.normal(3, x.shape[-1]), d.pick(None, d.normal(3))
    ),
    "matmul": lambda d, x: d.pick(x @ d.normal(x.shape[-1], 2), d.normal(3, x.shape[-2]) @ x),
    "einsum": lambda d, x: torch.einsum("nc...,kc->n...k", x, d.normal(3, x.shape[1])),
    "leaky": lambda d, x: functional.leaky_relu(x + 0, d.pick(0.01, -0.5, 2), d.pick(False, True)),
    "prelu": lambda d, x: functional.prelu(x, d.normal(d.pick(1, x.shape[1]))),
    "clip": lambda d, x: d.pick(
        functional.hardtanh(x, -0.2, 0.7),
        functional.relu6(x * 8),
        x.clamp(-0.5, 0.1),
        x.clamp(max=0.3),
        torch.clip(x, min=d.normal(x.shape[-1])),
    ),
    "curve": lambda d, x: d.pick(torch.sigmoid, torch.tanh, torch.atan, torch.relu, torch.abs)(x),
    "gate": lambda d, x: d.pick(
        functional.gelu(3 * x), functional.gelu(3 * x, approximate="tanh"), functional.silu(9 * x)
    ),
    "arithmetic": lambda d, x: d.pick(
        2 - x, x / -3, x * d.normal(x.shape[-1]), x - x.tanh(), x.minimum(d.normal()), -x
    ),
    "pad": lambda d, x: functional.pad(
        x,
        d.generator.integers(0, 3, 2 * (x.ndim - 2)).tolist(),
        *d.pick(["constant", -1.5], ["reflect"], ["replicate"], ["circular"]),
    ),
    "move": lambda d, x: d.pick(
        x.transpose(1, -1), x.flip(-1), x[..., 1::2], x[:, [1, 0, 1]], torch.cat([x, x.relu()], 1)
    ),
    "shuffle": lambda d, x: functional.pixel_shuffle(x, 2),
    "dropout": lambda d, x: functional.dropout(x.double().float(), 0.5, training=False),
}


def attention(d, x):
    queries, keys, values = (x @ d.normal(x.shape[-1], 4) for _ in "qkv")
    is_open = (d.normal(x.shape[-2], x.shape[-2]) > 0) | torch.eye(x.shape[-2], dtype=bool)
    masking = d.pick({}, {"is_causal": True}, {"attn_mask": is_open}, {"attn_mask": is_open * 2.0})
    if d.pick(False, True, True):
        options = {"scale": d.pick(None, 0.2), **masking}
        return functional.scaled_dot_product_attention(queries, keys, values, **options)
    scores = torch.einsum("...id,...jd->...ij", queries, keys).masked_fill(~is_open, -torch.inf)
    return scores.softmax(-1) @ values


def norm(d, x):
    x, epsilon = x + 4 * d.normal(*x.shape[1:]) + d.pick(0, 9), d.pick(1e-5, 0.3)
    shape = x.shape[d.pick(1, -1) :]
    scale, offset = (d.pick(None, d.normal(*shape)) for _ in "so")
    return d.pick(
        lambda: functional.layer_norm(x, shape, scale, offset, epsilon),
        lambda: functional.rms_norm(x, shape, scale, d.pick(None, epsilon)),
        lambda: functional.group_norm(x, 2, *d.normal(2, x.shape[1]), epsilon),
    )()


def conv_transpose(d, x):
    count, groups = x.ndim - 2, d.pick(1, 2)
    kernel = d.normal(x.shape[1], 2, *d.generator.integers(1, 4, count))
    steps = d.some(2, 3, count), d.some(0, 1, count), d.some(0, 1, count)
    bias = d.pick(None, d.normal(2 * groups))
    return windowed("conv_transpose")(x)(x, kernel, bias, *steps, groups, d.some(1, 2, count))


def resize(d, x):
    mode = d.pick(
        "nearest", "area", "bicubic", *["linear", "bilinear", "trilinear"][x.ndim - 3 :][:1]
    )
    corners = d.pick(False, True) if mode not in ("nearest", "area") else None
    return functional.interpolate(x, None, d.pick(0.6, 1.5, 2.0), mode, corners)


CURVED = {
    "attention": attention,
    "norm": norm,
    "conv transpose": conv_transpose,
    "resize": resize,
    "smooth": lambda d, x: torch.cat(
        [
            *(getattr(functional, name)(3 * x) for name in ("mish", "hardswish", "hardsigmoid")),
            *(functional.selu(x), functional.logsigmoid(x), functional.softsign(x)),
            *(functional.elu(x, 0.5), functional.celu(x, 2.0), functional.softplus(x, 3.0)),
        ],
        1,
    ),
    "functions": lambda d, x: torch.cat(
        [
            *(x.exp(), x.expm1(), x.sin(), x.cos(), x.erf(), x.erfc(), x.floor(), x.sign()),
            *(x.abs().log1p(), (x * x + 1).rsqrt(), x**3, 2**x, x / (2 + x.sin()), x * x.sigmoid()),
        ],
        1,
    ),
}
"""The steps that only come first, since an interval soon overflows through several of them."""
HEADS = (
    lambda x, top: (x - top).relu(),
    lambda x, top: (50 * x).softmax(1),
    lambda x, top: functional.log_softmax(50 * x, dim=-1),
    lambda x, top: (50 * x).sigmoid(),
)


class Random(torch.nn.Module):
    def __init__(self, steps, head):
        super().__init__()
        self.steps, self.head, self.top = steps, head, None

    def forward(self, x):
        for name, seed in self.steps:
            x = (STEPS | CURVED)[name](Draw(seed), x)
            if self.top is None and not x.isfinite().all():
                raise ValueError("A window holds only padding.")
        return {"body": x, "head": self.head(x.flatten(1), self.top or 0.0)}


def random_model(seed, first, depth=3):
    """It begins with the step `first`. Its outputs are `body`, and a `head` that is saturated."""
    generator = np.random.default_rng([seed, *first.encode()])
    while True:  # PyTorch refuses some draws.
        names = [first, *generator.choice([*STEPS, *list(STEPS)[:3] * 2], depth - 1)]
        module = Random(
            list(zip(names, generator.integers(2**31, size=depth), strict=True)), HEADS[seed % 4]
        )
        shape = 1, generator.choice([2, 4]), *generator.integers(4, 7, generator.integers(1, 4))
        shape = (1, 2, *np.subtract(shape[2:], 2)) if first in CURVED else shape
        x = generator.normal(size=shape).astype("f")
        try:
            body = module(torch.tensor(x))["body"]
        except (RuntimeError, AttributeError, IndexError, ValueError, TypeError):
            continue
        if len(body) == 1 and body.numel():
            module.top = float(body.max()) + 0.1
            return Subject(module, x, lambda x, module=module: module(torch.tensor(x)))


class Recurrent(torch.nn.Module):
    """A layer, and then a cell of the same kind that starts from the layer's last state."""

    def __init__(self, kind, d):
        super().__init__()
        options = {"bias": d.pick(False, True, True)}
        options |= {"nonlinearity": d.pick("tanh", "relu")} if kind == "RNN" else {}
        layout = {"batch_first": d.pick(False, True), "bidirectional": d.pick(False, True)}
        self.layer = getattr(torch.nn, kind)(4, 3, d.pick(1, 2), **layout, **options)
        self.cell = getattr(torch.nn, f"{kind}Cell")(4, 3, **options)

    def forward(self, x):
        step_axis, is_lstm = int(self.layer.batch_first), isinstance(self.layer, torch.nn.LSTM)
        steps, last = self.layer(x.transpose(1, step_axis))
        after = self.cell(x[:, 0], tuple(each[-1] for each in last) if is_lstm else last[-1])
        parts = steps.transpose(1, step_axis).flatten(1), *(after if is_lstm else [after])
        return {"body": torch.cat(parts, 1)}


def recurrent_model(seed, kind):
    torch.manual_seed(seed)
    module, x = Recurrent(kind, Draw(seed)), torch.randn(1, 3, 4).numpy()
    return Subject(module, x, torch.no_grad()(lambda x: module(torch.tensor(x))))
