"""Certified radii of a GELU MLP, an LSTM and a small ViT, beside auto_LiRPA's in the same run.

auto_LiRPA must be importable. Name `linear` or `optimized` to run only that part.
"""

import copy
import time

import numpy as np
import torch
from common import header, row, run_parts, verdict
from curved_models import Lstm, Vit, digits, gelu_mlp, trained
from radius import bisected
from torch import nn

import fuzzer

MODELS = {"GELU MLP": (gelu_mlp, 0.02), "LSTM": (Lstm, 0.005), "ViT": (Vit, 0.005)}
"""With the radius at which auto_LiRPA's bisection starts."""
BEST_OPTIONS = {"conv_mode": "matrix", "mul": {"middle": True}}
"""Of those tried, these gave auto_LiRPA its largest radii."""


class WrittenCell(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.size = cell.hidden_size
        self.on_input, self.on_hidden = (
            nn.Linear(size, 4 * self.size) for size in (cell.input_size, self.size)
        )
        self.on_input.load_state_dict({"weight": cell.weight_ih, "bias": cell.bias_ih})
        self.on_hidden.load_state_dict({"weight": cell.weight_hh, "bias": cell.bias_hh})

    def forward(self, x, state):
        sums = self.on_input(x) + self.on_hidden(state[0])
        enter, keep, new, show = (sums[:, n * self.size : (n + 1) * self.size] for n in range(4))
        memory = keep.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
        return show.sigmoid() * memory.tanh(), memory


def as_auto_lirpa_reads(model):
    """It needs its own GELU, and an LSTM's cell written out."""
    from auto_LiRPA.operators.gelu import GELU

    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.GELU | nn.LSTMCell):
                setattr(parent, name, GELU() if isinstance(layer, nn.GELU) else WrittenCell(layer))
    return model


def ours(model, images, method):
    """The time is that of a whole call, with loading, lowering and the attack."""
    start = time.process_time()
    found = fuzzer.certify(model, inputs=images.numpy(), method=method, threads=1, timeout=600)
    return np.array([each.radius for each in found.results]), time.process_time() - start


def compare(method, theirs, counts):
    torch.set_num_threads(1)
    header("Network", "Method", "Digits", "Radius", "Radius / theirs", "Their s", "Faster", "")
    for name, count in counts.items():
        make, first = MODELS[name]
        model, (images, _) = trained(make), digits(slice(count))
        ours(trained(gelu_mlp, 0), images[:1], "linear")  # Loads the compiled kernels.
        radii, seconds = ours(model, images, method)
        labels, twin = model(images).argmax(1), as_auto_lirpa_reads(model)
        best, slow = bisected(twin, images, labels, theirs, "inf", first, BEST_OPTIONS)
        ratio, faster = radii.mean() / best.mean(), slow / seconds
        figures = f"{radii.mean():.4f}", f"{ratio:.3f}", f"{slow:.1f}", f"{faster:.1f}x"
        row(name, method, count, *figures, verdict(ratio >= 0.99 and faster >= 3))


def linear():
    compare("linear", "CROWN", {"GELU MLP": 10, "LSTM": 10, "ViT": 3})


def optimized():
    compare("optimized", "alpha-CROWN", {"GELU MLP": 2, "LSTM": 1})


if __name__ == "__main__":
    run_parts(linear, optimized)
