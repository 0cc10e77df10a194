import pytest
from verification.finite.proofs import proof

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("left", torch.tensor(1e6))

    def forward(self, x):
        self.left = self.left - 1
        return x / self.left


def shifted_softmax(x):
    e = (x - x.max(dim=1, keepdim=True).values).exp()
    return e / e.sum(1, keepdim=True)


def overflowing_through(view, start=torch.clone):
    """On no seed does the write change anything, so only its bookkeeping can tell."""

    def function(x):
        y = start(x)
        view(y).add_(view(functional.relu(x - 999.9)) * 1e30 * 1e30)
        return y if start is torch.clone else y + x

    return function


PROVED = {
    "in place": lambda x: (x * 2).flatten(1).view(-1, 2, 2).relu_().add_(1).log(),
    "softmax": shifted_softmax,
    "variance": lambda x: ((x - x.mean(1, keepdim=True)) ** 2).mean(1).sqrt(),
    "deviation": lambda x: x / (x.std(1, keepdim=True) + 1e-6),
    "norm": lambda x: x / x.norm(dim=1, keepdim=True).clamp(min=1e-6),
    "log-sum-exp": lambda x: x.logsumexp(1),
    "attention": lambda x: functional.scaled_dot_product_attention(*[x.view(-1, 1, 2, 2)] * 3),
    "one-hot": lambda x: functional.one_hot(x.argmax(1), 4) * x,
    "normalize": functional.normalize,
    "guard": lambda x: torch.where(x > 1e-6, x.log(), 0.0),
    "softplus": lambda x: (nn.Softplus()(x) + 1e-6).log(),
    "elu": lambda x: (nn.ELU()(x) + 1.1).log(),
    "half": lambda x: (x.half().reshape(-1, 2, 2) * 2).sum(1).float(),
    "double": lambda x: (x.double() / 2).exp(),
}
UNPROVED = {
    "reads values": lambda x: x if x.abs().max() < 1e9 else x.log(),
    "reads a size": lambda x: x * 2 if len(x[x > 999.9]) < 4 else x / 0,
    "slices by a value": lambda x: x[:, : 1 + (x.max() < 1e9).long()],
    "changes a view": lambda x: (x.abs().add_(1), x[:, 0].sub_(1))[0].log() + x,
    "changes its output by a view": overflowing_through(lambda y: y[:, :2]),
    "changes its data": overflowing_through(lambda y: y.data),
    "changes a constant": overflowing_through(lambda y: y[:, :2], torch.zeros_like),
    "changes a view in inference": torch.inference_mode()(overflowing_through(lambda y: y[:, :2])),
    "noise": lambda x: x + torch.randint(10**6, (1,)),
    "dropout": lambda x: functional.dropout(x, training=True),
    "another softplus": lambda x: (functional.softplus(x.abs(), beta=20) - 0.5).log(),
    "another norm": lambda x: x.norm(p=0.001, dim=1),
    "half": lambda x: x.half() * 100,
    "whole numbers": lambda x: 1 / (x.abs() / 2000 + 0.25).int(),
}


@pytest.mark.parametrize("name", PROVED)
def test_proved(name):
    result = proof(Apply(PROVED[name]), -1000, 1000)
    assert result.is_finite, result.reason


@pytest.mark.parametrize("name", UNPROVED)
def test_unproved(name):
    assert not proof(Apply(UNPROVED[name]), -1000, 1000, count=16).is_finite


def test_state_is_not_a_constant():
    assert "changes from one call" in proof(Counting(), 0, 1, count=16).reason


def test_a_classifier():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 2, groups=2), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.LayerNorm(4), nn.GELU(), nn.Dropout(), nn.Linear(4, 3), nn.LogSoftmax(1)),
    )
    result = proof(model.eval(), 0, 255, (2, 8, 8))
    assert result.is_finite, result.reason
