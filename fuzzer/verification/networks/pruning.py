"""Drops the neurons that no output depends on, such as a transformer's other last tokens."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fuzzer.verification.networks.network import Affine, Layer, Network


def pruned(
    network: Network, outputs: Mapping[str, np.ndarray]
) -> tuple[Network, dict[str, np.ndarray]]:
    """Give the smaller network, and the outputs' numbers in it."""
    is_kept = np.arange(network.size) < network.starts[0]
    for neurons in outputs.values():
        is_kept[neurons] = True
    layers: list[Layer] = []
    for layer, span in reversed(list(network.spans())):
        if not is_kept[span].all():
            layer, is_kept[span] = _part_of(layer, is_kept[span])
        for reads in layer.operands:
            is_kept[reads] = True
        layers += [layer] if layer.size else []
    if is_kept.all():
        return network, dict(outputs)
    numbers = np.cumsum(is_kept) - 1
    smaller = Network(network.inputs, tuple(each.renumbered(numbers) for each in layers[::-1]))
    return smaller, {name: numbers[neurons] for name, neurons in outputs.items()}


def _part_of(layer: Layer, is_read: np.ndarray) -> tuple[Layer, np.ndarray]:
    """The least part of a layer that holds those neurons, and all the neurons that it holds."""
    if not isinstance(layer, Affine):
        return replace(layer, left=layer.left[is_read], right=layer.right[is_read]), is_read
    groups, width, _ = layer.kernels.shape
    wanted = is_read.reshape(-1, groups, width)
    rounds, kernels, columns = (wanted.any(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    positions = np.outer(rounds, kernels).ravel()
    part = replace(
        layer,
        reads=layer.reads[positions],
        kernels=layer.kernels[kernels][:, columns],
        bias=layer.bias[positions][:, columns],
        constants=np.ascontiguousarray(layer.constants[positions][:, columns]),
    )
    return part, np.outer(positions, columns).ravel()
