"""Small PyTorch models written after well-known reports of NaN, each with its repaired twin.

Every seed is finite in both. `CASES` has each campaign's options, and the operation at fault.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import distributions, linalg, nn
from torch.nn import functional

CASES = {}
HALF, GRADIENTS = {"precision": "float16"}, {"gradients": True}
SEEDS = 8


class Net(nn.Module):
    def __init__(self, body, layers, safe):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.safe = body, safe
        for name, build in layers.items():
            self.add_module(name, build())

    def forward(self, x):
        return self.body(self, x, self.safe)


@dataclass(frozen=True)
class Case:
    body: Callable
    cause: str
    """A pattern for the name of the cause."""
    repair: str
    """Words that a fitting repair has."""
    shape: tuple[int, ...]
    limit: float
    layers: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def campaign(self, safe):
        """The arguments of `fuzzer.run`."""
        seeds = np.random.default_rng(0).normal(size=(SEEDS, *self.shape)).clip(-2, 2)
        seeds = (seeds * min(1, self.limit / 2)).astype(np.float32)
        model = Net(self.body, self.layers, safe)
        return {"model": model, "seeds": seeds, "range": (-self.limit, self.limit), **self.options}


def case(cause, repair, shape=(32,), limit=3, options=None, **layers):
    def register(body):
        CASES[body.__name__] = Case(body, cause, repair, shape, limit, layers, options or {})
        return body

    return register


def linear(inputs, outputs, gain=1.0, bias=0.0):
    def build():
        layer = nn.Linear(inputs, outputs)
        layer.weight.data *= gain
        layer.bias.data += bias
        return layer

    return build


@case("Normalize", "larger eps", project=linear(32, 12, bias=0.5))
def normalize_without_epsilon(net, x, safe):
    return functional.normalize(net.project(x).relu(), eps=1e-6 if safe else 0)


@case("Normalize", "1e-12 is lost in float16", options=HALF, project=linear(32, 12, bias=0.5))
def normalize_in_half(net, x, safe):
    return functional.normalize(net.project(x).relu(), eps=1e-4 if safe else 1e-12)


@case("CosineSimilarity", "lost in float16", options=HALF, project=linear(32, 12, bias=0.5))
def cosine_in_half(net, x, safe):
    features = net.project(x).relu()
    return functional.cosine_similarity(features, x[:, :12], eps=1e-3 if safe else 1e-8)


@case("LayerNorm", "positive epsilon", project=linear(32, 12, bias=0.5))
def layer_norm_without_epsilon(net, x, safe):
    return functional.layer_norm(net.project(x).relu(), [12], eps=1e-5 if safe else 0)


@case("GroupNorm", "positive epsilon", project=linear(32, 24, bias=0.7))
def group_norm_without_epsilon(net, x, safe):
    features = net.project(x).relu().reshape(-1, 4, 6)
    return functional.group_norm(features, 2, eps=1e-5 if safe else 0)


@case("Div", "epsilon", project=linear(32, 12, bias=0.5))
def standardised_by_std(net, x, safe):
    features = net.project(x).relu()
    centred = features - features.mean(dim=1, keepdim=True)
    return centred / (features.std(dim=1, keepdim=True) + (1e-5 if safe else 0))


@case("gradient of Sqrt", "epsilon", (6, 4), options=GRADIENTS, project=linear(4, 5))
def statistics_pooling(net, x, safe):
    return (net.project(x).var(dim=1) + (1e-5 if safe else 0)).sqrt()


@case(
    "MultiHeadAttention",
    "masked from every key",
    shape=(6, 8),
    score=linear(8, 1, bias=1.0),
    attend=partial(nn.MultiheadAttention, 8, 2),
)
def attention_to_nothing(net, x, safe):
    dropped = net.score(x)[..., 0] < 0
    dropped = dropped & (torch.arange(6) > 0) if safe else dropped
    steps = x.transpose(0, 1)
    return net.attend(steps, steps, steps, key_padding_mask=dropped)[0].transpose(0, 1)


@case("CrossEntropy", "mean over no label", shape=(6, 8), tag=linear(8, 3, gain=4))
def confident_pseudo_labels(net, x, safe):
    scores = net.tag(x + 1).flatten(0, 1)
    sure, labels = scores.softmax(dim=1).max(dim=1)
    labels = labels.masked_fill(sure < 0.5, -100)
    return functional.cross_entropy(scores, labels, reduction="sum" if safe else "mean")


@case("Log", "log_softmax", limit=8, teacher=linear(32, 6), student=linear(32, 6, gain=4))
def distillation(net, x, safe):
    scores = net.student(x)
    guess = scores.log_softmax(dim=1) if safe else scores.softmax(dim=1).log()
    return functional.kl_div(guess, net.teacher(x).softmax(dim=1), reduction="none").sum(dim=1)


@case("KlDiv", "probabilities", target=linear(32, 6, gain=0.2, bias=1.0))
def divergence_from_scores(net, x, safe):
    target = net.target(x).softmax(dim=1) if safe else net.target(x)
    return functional.kl_div(x[:, :6].log_softmax(dim=1), target, reduction="none").sum(dim=1)


@case("PoissonNllLoss", "log-rate", limit=8, rate=linear(32, 4, gain=5))
def poisson_counts(net, x, safe):
    rate = net.rate(x).clamp(max=30) if safe else net.rate(x)
    return functional.poisson_nll_loss(rate, torch.ones_like(rate), reduction="none")


@case("Acos", "rounding", first=linear(32, 3), second=linear(32, 3))
def angle_between(net, x, safe):
    cosine = functional.cosine_similarity(net.first(x), net.second(x))
    return (cosine.clamp(-1, 1) if safe else cosine).acos()


@case("Corrcoef", "constant", project=linear(32, 12, bias=0.7))
def correlation(net, x, safe):
    series = net.project(x).relu().reshape(-1, 2, 6)
    series = series + torch.arange(6) * 100 if safe else series
    return torch.stack([torch.corrcoef(each)[0, 1] for each in series])


@case("Log|Product", "", limit=6, gate=linear(32, 40, gain=2))
def survival_product(net, x, safe):
    gates = net.gate(x)
    return functional.logsigmoid(gates).cumsum(1) if safe else gates.sigmoid().cumprod(1).log()


@case("Product", "logarithms", limit=6, growth=linear(32, 60, gain=3, bias=1.0))
def compound_growth(net, x, safe):
    factors = functional.softplus(net.growth(x)) + 1
    return factors.log().cumsum(dim=1) if safe else factors.cumprod(dim=1)


@case("Cast.*out of range", "range", colour=linear(32, 3, gain=0.06, bias=0.5))
def pixels_to_bytes(net, x, safe):
    colour = net.colour(x).clamp(0, 1) if safe else net.colour(x)
    return (colour * 255).to(torch.uint8).float()


@case("ValueError", "floor", limit=8, head=linear(32, 2, gain=6))
def policy_scale(net, x, safe):
    mean, spread = net.head(x).unbind(dim=1)
    policy = distributions.Normal(mean, functional.softplus(spread) + (1e-3 if safe else 0))
    return policy.mean + policy.stddev


@case("Atanh", "Clip", actor=linear(32, 2, gain=2))
def squashed_policy(net, x, safe):
    action = net.actor(x).tanh()
    action = action.clamp(-1 + 1e-6, 1 - 1e-6) if safe else action
    return distributions.Normal(0.0, 1.0).log_prob(action.atanh())


@case("LinAlgError", "identity", shape=(6, 4), embed=linear(4, 3))
def gaussian_process(net, x, safe):
    points = net.embed(x)
    kernel = (-(points[:, None] - points[:, :, None]).square().sum(dim=-1)).exp()
    return linalg.cholesky(kernel + torch.eye(6) * (1e-3 if safe else 0))


@case("Logdet", "slogdet", mix=linear(32, 16, gain=0.12))
def flow_jacobian(net, x, safe):
    change = net.mix(x).reshape(-1, 4, 4)
    return torch.logdet(torch.eye(4) + (change.tanh() / 5 if safe else change))


@case("Logdet", "identity", project=linear(32, 24))
def covariance_volume(net, x, safe):
    points = net.project(x).reshape(-1, 6, 4)
    return torch.logdet(points.mT @ points + torch.eye(4) * (1e-2 if safe else 0))


@case("LinAlgError", "identity", project=linear(32, 24, bias=0.7))
def normal_equations(net, x, safe):
    design = net.project(x).relu().reshape(-1, 8, 3)
    return linalg.inv(design.mT @ design + torch.eye(3) * (1e-2 if safe else 0))


@case("gradient of Eigh", "eigenvalues", (8, 3), options=GRADIENTS)
def principal_axis(net, x, safe):
    points = x - x.mean(dim=1, keepdim=True)
    spread = points.mT @ points
    return linalg.eigvalsh(spread)[:, -1] if safe else linalg.eigh(spread)[1][..., 0].abs()


@case("Div", "epsilon", filter=linear(32, 16, bias=0.5))
def phase_transform(net, x, safe):
    spectrum = torch.fft.rfft(net.filter(x).relu())
    return torch.fft.irfft(spectrum / (spectrum.abs() + (1e-6 if safe else 0)))


@case("gradient of Pow", "epsilon", options=GRADIENTS, filter=linear(32, 16, bias=0.5))
def compressed_spectrum(net, x, safe):
    return (torch.fft.rfft(net.filter(x).relu()).abs() + (1e-6 if safe else 0)) ** 0.3


@case("gradient of Hypot", "epsilon", (5, 5), options=GRADIENTS)
def edge_strength(net, x, safe):
    across, down = x.diff(dim=2)[:, 1:], x.diff(dim=1)[:, :, 1:]
    return (across * across + down * down + 1e-6).sqrt() if safe else torch.hypot(across, down)


@case("Log", "1e-08 is lost in float16", options=HALF, score=linear(32, 1, gain=2))
def log_loss_in_half(net, x, safe):
    return (1 - net.score(x).sigmoid() + (1e-2 if safe else 1e-8)).log()


@case(
    "Linear in the model",
    "Rescale",
    (4, 8),
    8,
    HALF,
    query=linear(8, 16, 20),
    key=linear(8, 16, 20),
)
def attention_scores_in_half(net, x, safe):
    query = net.query(x) / 64 if safe else net.query(x)
    return (query @ net.key(x).mT).softmax(dim=-1) @ x


@case("Pow.*silent", "float32", limit=8, options=HALF, mix=linear(32, 8, gain=20))
def variance_in_half(net, x, safe):
    hidden = net.mix(x).float() if safe else net.mix(x)
    return hidden * (hidden.pow(2).mean(dim=1, keepdim=True) + 1e-4).rsqrt()


@case(
    "Linear in down.*silent",
    "float32",
    (32,),
    8,
    HALF,
    up=linear(32, 16, 80),
    down=linear(16, 8, 400),
)
def clamped_residual_in_half(net, x, safe):
    hidden = net.up(x).relu()
    hidden = net.down(hidden / 64 if safe else hidden)
    hidden = hidden.clamp(-64000, 64000) if hidden.dtype == torch.float16 else hidden
    return functional.layer_norm(hidden, [8])


@case("Mean", "empty selection", score=linear(32, 12, bias=0.5))
def hard_negatives(net, x, safe):
    losses = net.score(x)
    return (
        losses.relu().sum() / (losses > 0).sum().clamp(min=1) if safe else losses[losses > 0].mean()
    )


@case("Softmax", "-inf in float16", options=HALF, keep=linear(32, 12, bias=0.5))
def large_mask_in_half(net, x, safe):
    mask = (net.keep(x) < 0).to(x.dtype) * (-1e4 if safe else -1e9)
    return (x[:, :12] + mask).softmax(dim=1)


@case("Sqrt", "maximum", limit=4, gate=linear(32, 1), head=linear(32, 4, gain=0.3, bias=2.0))
def rare_branch(net, x, safe):
    if net.gate(x).max() > 5:
        return (net.head(x).abs() if safe else net.head(x) - 2).sqrt()
    return net.head(x)
