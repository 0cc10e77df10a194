"""What depends on where a step runs: the size of a batch, and the kind of index."""

from corpus.novelty import INDEXES, ExactIndex, Index
from fuzzer.errors import as_input_error
from fuzzer.targets.model import Model
from mutators.device import Device
from mutators.domain import Domain, TableDomain

_INPUT_NUMBERS = 1 << 21  # Per batch: it stays in the cache while it is mutated and run.
_ACTIVATIONS = 1 << 25  # Per batch: a step stays short, so a stop is prompt.
_MOST_ACTIVATIONS = 1 << 29  # Per batch: 2 GiB, were they all held at once.
_OUTPUT_BYTES = 1 << 25  # Per batch on the host: a comparison makes many arrays of that size.
_LOOPED_BATCH = 256
_PIPELINE_ROWS = 1 << 14  # Each of its steps takes about a millisecond to check its input.
_GPU_FACTOR = 16  # Where batches are made on the host.

_DEVICE_ROWS = 1 << 15  # CUDA's attention kernels take at most 65,535.
_DEVICE_INPUT_NUMBERS = 1 << 27
_DEVICE_ACTIVATIONS = 1 << 32
_MEMORY_SHARE = 0.25  # The rest is for weights, gradients, the index and the kernels' scratch.
_INPUT_COPIES = 8  # The noise bank, and what a mutator and the projection hold at once.


def batch_size_for(model: Model, domain: Domain) -> int:
    """Choose a batch size from sizes alone, never from timing or free memory, so that a campaign
    repeats exactly."""
    features = sum(space.size for space in domain.inputs)
    most = (
        _PIPELINE_ROWS if model.graph.steps and isinstance(domain.inputs[0], TableDomain) else 4096
    )
    rows = min(_INPUT_NUMBERS // features, _ACTIVATIONS // model.activations, most)
    if model.target.environment["device"] == "gpu":
        rows = min(rows * _GPU_FACTOR, _DEVICE_ROWS)
    if memory := model.target.device.memory:
        if not model.device.is_host:
            work = _DEVICE_INPUT_NUMBERS // features, _DEVICE_ACTIVATIONS // model.activations
            rows = min(_DEVICE_ROWS, *work)
        row_bytes = 4 * (model.activations + _INPUT_COPIES * features)
        rows = min(rows, int(memory * _MEMORY_SHARE) // row_bytes)
    rows = min(rows, model.target.traits.largest_batch or rows)
    if not model.batched:
        rows = min(rows, _LOOPED_BATCH)
    rows = max(rows, min(8, _MOST_ACTIVATIONS // model.activations))
    if model.device.is_host:
        rows = min(rows, _OUTPUT_BYTES // max(model.bytes_of(model.graph.outputs.values()), 1))
    return 1 << max(rows, 1).bit_length() - 1


def new_index(name: str, device: Device, width: int) -> Index:
    if not device.is_host:
        return ExactIndex(width, device.put, compiled=device.compiled)
    remedy = f"Install modelfuzz with its `{name}` extra."
    with as_input_error(f"--index {name} is not available", remedy, ImportError):
        return INDEXES[name](width)
