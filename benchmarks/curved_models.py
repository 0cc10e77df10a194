"""Three small digit classifiers with smooth activations and products, trained in seconds."""

import torch
from common import mnist_digits, mnist_labels
from torch import nn

TRAINING = slice(100, 8100)
"""Of the test set. Radii are measured on digits before these."""


def gelu_mlp():
    hidden = nn.Linear(784, 100), nn.GELU(), nn.Linear(100, 100), nn.GELU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 100), nn.GELU(), nn.Linear(100, 10))


class Lstm(nn.Module):
    """It reads four rows of pixels at a time. auto_LiRPA takes a cell, and not `nn.LSTM`."""

    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTMCell(112, 32), nn.Linear(32, 10)

    def forward(self, x):
        x = x.reshape(-1, 7, 112)
        state = torch.zeros(x.shape[0], 32), torch.zeros(x.shape[0], 32)
        for step in range(7):
            state = self.cell(x[:, step], state)
        return self.head(state[0])


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.first, self.second, self.heads = nn.LayerNorm(width), nn.LayerNorm(width), heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        tokens, width, normal = int(x.shape[1]), int(x.shape[2]), self.first(x)
        queries, keys, values = (
            layer(normal).reshape(-1, tokens, self.heads, width // self.heads).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = queries @ keys.transpose(2, 3) * (width // self.heads) ** -0.5
        x = x + self.mix((scores.softmax(-1) @ values).transpose(1, 2).reshape(-1, tokens, width))
        return x + self.mlp(self.second(x))


class Vit(nn.Module):
    """Two blocks with layer norms and GELUs, on 16 patches."""

    def __init__(self, width=32):
        super().__init__()
        self.patches, self.places = nn.Conv2d(1, width, 7, 7), nn.Parameter(torch.randn(16, width))
        self.blocks, self.head = (
            nn.Sequential(Block(width, 2), Block(width, 2)),
            nn.Linear(width, 10),
        )

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2) + self.places
        return self.head(self.blocks(tokens).mean(1))


def sigmoid_mlp():
    hidden = nn.Linear(784, 100), nn.Sigmoid(), nn.Linear(100, 100), nn.Sigmoid()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


def digits(part):
    images = mnist_digits(part.stop).transpose(0, 3, 1, 2)
    return torch.tensor(images[part]), torch.tensor(mnist_labels(part.stop)[part])


def trained(make, epochs=4):
    torch.manual_seed(0)
    model, (images, labels) = make(), digits(TRAINING)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
    return model.eval()
