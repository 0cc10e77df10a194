"""Put a network, its processor and the finish for its task together."""

from functools import partial
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.inputs import PICTURES, TEXT
from fuzzer.targets import (
    CLASSIFICATION,
    EMBEDDING,
    GENERATION,
    LOGITS,
    MULTILABEL,
    TOKENS,
    Options,
    TakesObjects,
    Target,
    Traits,
)
from fuzzer.targets.huggingface.decoding import Ctc, Greedy
from fuzzer.targets.huggingface.finish import Finish, PerToken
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
from fuzzer.targets.huggingface.pooling import Pooling
from fuzzer.targets.huggingface.processor import Processor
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
    version = transformers().__version__
    folder, network, files = home, None, None
    if isinstance(model, Path) and is_saved_model(model):
        from fuzzer.targets.huggingface.network import load_model

        folder = Folder(model, name)
        weights = folder.files(SAFE_WEIGHTS) or folder.files(PICKLED_WEIGHTS)
        files = [*folder.files((*SETTINGS, *CODE)), *weights]
        model = load_model(folder, options)
    elif is_instance(model, "transformers", "PreTrainedModel"):
        folder = home.describing(model)
    task = _task(folder, options.task)
    if is_instance(model, "transformers", "PreTrainedModel"):
        from fuzzer.targets.huggingface.network import Network

        model = Network(model, task)
    if is_instance(model, "fuzzer.targets.huggingface.network", "Network"):  # Or its int8 twin.
        network = model
    inner = open_target(model, options)
    if isinstance(inner, TakesObjects):
        return inner  # A function does its own processing.
    inner.environment |= {"transformers": version}
    processor = _processor(home, folder, inner, options, name)
    finish = _finish(task, folder, processor, options, name, can_generate=network is not None)
    decode = processor.tokenizer and processor.tokenizer.decode
    has_classes = task in (CLASSIFICATION, MULTILABEL)
    traits = Traits(
        channels_first=True,
        layers_channels_first=inner.traits.layers_channels_first and home.medium == PICTURES,
        has_precisions=inner.traits.has_precisions,
        classes=folder.classes if task != EMBEDDING else (),
        task=task,
        decode=decode and partial(decode, **({"group_tokens": False} if folder.is_ctc else {})),
        score_form=LOGITS if has_classes and network else None,
        companions=files or inner.traits.companions,
        takes_frames=False,
    )
    return Processed(inner, processor, finish, traits, network)


def _task(folder: Folder, asked: str | None) -> str | None:
    """Give the model's own task, unless `--task` asks for other outputs of the same network."""
    is_other_use = asked == EMBEDDING or (asked == GENERATION and folder.is_causal)
    return asked if is_other_use else folder.task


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


def _finish(
    task: str | None,
    folder: Folder,
    processor: Processor,
    options: Options,
    name: str,
    can_generate: bool,
) -> Finish:
    if task == EMBEDDING:
        return Pooling(folder, processor, "cls" if processor.spec.name == PICTURES else "mean")
    is_by_token = task == TOKENS or folder.architecture.endswith("ForQuestionAnswering")
    if is_by_token and isinstance(processor, TextProcessor):
        return PerToken(processor)
    if task != GENERATION:
        return Finish()
    if folder.is_ctc:
        return Ctc(folder.config.get("pad_token_id") or 0)
    if not can_generate:
        raise InputError(
            f"{name} is one step of a model that generates, and only transformers can run the "
            "loop. Name the model that it was exported from; for an encoder, add --task embedding."
        )
    return Greedy(processor, options.length, folder.is_causal)
