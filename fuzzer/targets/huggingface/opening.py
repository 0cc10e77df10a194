"""Put a network, its processor and the finish for its task together."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.inputs import PICTURES, TEXT
from fuzzer.targets import (
    CLASSIFICATION,
    GENERATION,
    LOGITS,
    MULTILABEL,
    Options,
    TakesObjects,
    Target,
    Traits,
)
from fuzzer.targets.huggingface.folder import (
    CODE,
    PICKLED_WEIGHTS,
    SAFE_WEIGHTS,
    SETTINGS,
    Folder,
    is_saved_model,
)
from fuzzer.targets.huggingface.library import load_part, transformers
from fuzzer.targets.huggingface.pictures import PictureProcessor
from fuzzer.targets.huggingface.processor import Processor
from fuzzer.targets.huggingface.roles import borrowed_role, own_role, task_of
from fuzzer.targets.huggingface.sound import SoundProcessor
from fuzzer.targets.huggingface.target import Processed
from fuzzer.targets.huggingface.text import TextProcessor
from fuzzer.targets.opening import is_instance, open_target


def open_processed(model: Any, place: Path, options: Options, name: str) -> Target:
    """Open a model with the processor that is kept in `place`."""
    home = Folder.of(place)
    if not home.medium:
        raise InputError(
            f"{home.name} holds no tokenizer or processor. Name the model that it was trained "
            "from with --processor."
        )
    version, folder, files = transformers().__version__, home, None
    if isinstance(model, Path) and is_saved_model(model):
        from fuzzer.targets.huggingface.network import load_model

        folder = Folder(model, name)
        weights = folder.files(SAFE_WEIGHTS) or folder.files(PICKLED_WEIGHTS)
        files = [*folder.files((*SETTINGS, *CODE)), *weights]
        model = load_model(folder, options)
    if is_instance(model, "transformers", "PreTrainedModel"):
        from fuzzer.targets.huggingface.network import Network

        folder = folder if files else home.describing(model)
        model = Network(model, folder, task_of(folder, options.task))
    # An int8 twin arrives as a network too.
    network = model if is_instance(model, "fuzzer.targets.huggingface.network", "Network") else None
    folder = network.folder if network else folder
    folder = replace(folder, original=options.original and Folder.of(options.original))
    inner = open_target(model, options)
    if isinstance(inner, TakesObjects):
        return inner  # A function does its own processing.
    inner.environment |= {"transformers": version}
    processor, task = _processor(home, folder, inner, options, name), task_of(folder, options.task)
    decode = processor.tokenizer and processor.tokenizer.decode
    traits = Traits(
        channels_first=True,
        layers_channels_first=inner.traits.layers_channels_first and home.medium == PICTURES,
        has_precisions=inner.traits.has_precisions,
        task=task,
        decode=decode and partial(decode, **({"group_tokens": False} if folder.is_ctc else {})),
        score_form=LOGITS if network and task in (CLASSIFICATION, MULTILABEL) else None,
        companions=files or inner.traits.companions,
        takes_frames=False,
    )
    if network:
        role = own_role(folder, processor, task, options.length)
        return Processed(inner, processor, role, traits, network)
    return Processed(
        inner, processor, partial(borrowed_role, folder, processor, task, name), traits
    )


def _processor(
    home: Folder, folder: Folder, inner: Target, options: Options, name: str
) -> Processor:
    tokenizer = None
    if home.medium == TEXT or folder.task == GENERATION:
        tokenizer = load_part("AutoTokenizer", home, "tokenizer", options)
    if home.medium == TEXT:
        return TextProcessor(tokenizer, folder, inner.inputs, name)
    processor: Processor
    if home.medium == PICTURES:
        native = load_part("AutoImageProcessor", home, "processor", options)
        processor = PictureProcessor(native, inner.inputs, name)
    else:
        native = load_part("AutoFeatureExtractor", home, "processor", options)
        processor = SoundProcessor(native, inner.inputs, name)
    processor.tokenizer = tokenizer
    return processor
