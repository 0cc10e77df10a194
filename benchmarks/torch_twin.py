"""A PyTorch copy of a small functional Keras 2 network, layer by layer."""

import torch
from torch import nn
from torch.nn import functional


class TorchTwin(nn.Module):
    def __init__(self, keras_model):
        super().__init__()
        self.parts, self.sources = nn.ModuleDict(), {}
        self.entry = keras_model.layers[0].name
        for layer in keras_model.layers[1:]:
            inbound = layer.inbound_nodes[0].inbound_layers
            inbound = inbound if isinstance(inbound, list) else [inbound]
            self.sources[layer.name] = [source.name for source in inbound]
            self.parts[layer.name] = _twin_of(layer)

    def forward(self, x):
        values = {self.entry: x.permute(0, 3, 1, 2)}
        for name, part in self.parts.items():
            first, *others = (values[source] for source in self.sources[name])
            values[name] = x = part(sum(others, first))
        return functional.softmax(x, dim=1)


def _twin_of(layer):
    kind, weights = type(layer).__name__, [torch.tensor(each) for each in layer.get_weights()]
    if kind == "Conv2D":
        size, stride = layer.kernel_size[0], layer.strides[0]
        uneven = size > 1 and stride > 1  # TensorFlow then pads only after the picture.
        twin = nn.Conv2d(*weights[0].shape[2:], size, stride, 0 if uneven else size // 2)
        twin.load_state_dict({"weight": weights[0].permute(3, 2, 0, 1), "bias": weights[1]})
        return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), twin) if uneven else twin
    if kind == "BatchNormalization":
        twin = nn.BatchNorm2d(len(weights[0]), layer.epsilon)
        names = ("weight", "bias", "running_mean", "running_var")
        twin.load_state_dict(dict(zip(names, weights, strict=True)))
        return twin
    if kind == "Dense":
        twin = nn.Linear(*weights[0].shape)
        twin.load_state_dict({"weight": weights[0].T, "bias": weights[1]})
        return twin
    if kind == "AveragePooling2D":
        return nn.AvgPool2d(layer.pool_size)
    return {"Activation": nn.ReLU, "Add": nn.Identity, "Flatten": nn.Flatten}[kind]()
