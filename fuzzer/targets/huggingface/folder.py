"""What a folder saved by transformers holds, read without importing that library."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import PICTURES, SOUND, TEXT
from fuzzer.inputs.hub import HubName, is_on_hub
from fuzzer.targets import (
    CLASSIFICATION,
    DETECTION,
    EMBEDDING,
    GENERATION,
    MULTILABEL,
    REGRESSION,
    SEGMENTATION,
    TOKENS,
)

_TOKENIZERS = ("tokenizer*", "vocab.txt", "*.model", "*.spm")
SETTINGS = (
    *("config.json", "generation_config.json", "*processor_config.json"),
    *(*_TOKENIZERS, "vocab.json", "merges.txt", "bpe.codes", "normalizer.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("modules.json", "sentence_bert_config.json", "?_*/config.json", "?_*/model.safetensors"),
)
"""All but the network's weights and code."""
SAFE_WEIGHTS = ("model.safetensors*", "model-*.safetensors")
PICKLED_WEIGHTS = ("pytorch_model.bin*", "pytorch_model-*.bin")
CODE = ("*.py",)
_EXPORTS = ("onnx/model.onnx", "model.onnx")
_LABELLED = ("Classification", "WithTeacher", "Detection", "Segmentation")
_TASKS = {
    "ForTokenClassification": TOKENS,
    "ForAudioFrameClassification": TOKENS,
    "Classification": CLASSIFICATION,
    "ClassificationWithTeacher": CLASSIFICATION,
    "ForQuestionAnswering": CLASSIFICATION,
    "ForMaskedLM": TOKENS,
    "ForCausalLM": TOKENS,
    "LMHeadModel": TOKENS,
    "ForConditionalGeneration": GENERATION,
    "EncoderDecoderModel": GENERATION,
    "MTModel": GENERATION,
    "ForCTC": GENERATION,
    "ForObjectDetection": DETECTION,
    "ForSemanticSegmentation": SEGMENTATION,
    "Model": EMBEDDING,
}
"""By the end of an architecture's name. The first that fits counts."""


@dataclass(frozen=True)
class Folder:
    path: Path
    name: str
    """As the user knows it."""
    loaded: dict[str, Any] | None = None
    """A configuration that takes the place of its own."""
    original: "Folder | None" = None
    """That of the model with which its own is compared."""

    @classmethod
    def of(cls, place: Path) -> "Folder":
        """Open a folder, or download the settings of a name on the Hub."""
        if is_on_hub(place):
            name = HubName.of(place)
            return cls(name.download(SETTINGS), name.title)
        return cls(place, str(place))

    def files(self, patterns: Sequence[str]) -> list[str]:
        found = {each for pattern in patterns for each in self.path.glob(pattern)}
        return sorted(each.relative_to(self.path).as_posix() for each in found if each.is_file())

    def read(self, name: str) -> Any:
        """Give a JSON file's content, which is empty if there is no such file."""
        if not (file := self.path / name).is_file():
            return {}
        with as_input_error(f"{name} of {self.name} cannot be read", "Save or copy it again."):
            return json.loads(file.read_bytes())

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.loaded or self.read("config.json")

    def describing(self, model: Any) -> "Folder":
        """The same files, with the configuration of a model that is already loaded."""
        named = {"architectures": [type(model).__name__]}
        return replace(self, loaded=model.config.to_dict() | named)

    @property
    def embedder(self) -> "Folder":
        """The folder whose sentence-transformers files apply. Exporters leave those behind."""
        return self.original if self.original and not self.read("modules.json") else self

    @property
    def architecture(self) -> str:
        return next(iter(self.config.get("architectures") or ()), "")

    @property
    def medium(self) -> str | None:
        """What its processor takes. None if it has no processor."""
        nested = self.read("processor_config.json")
        settings = self.read("preprocessor_config.json") or nested.get("feature_extractor", {})
        if "sampling_rate" in settings or "audio_processor" in nested:
            return SOUND
        if settings or "image_processor" in nested:
            return PICTURES
        return TEXT if self.files(_TOKENIZERS) else None

    @property
    def task(self) -> str | None:
        if self.read("modules.json") and not self.architecture.endswith("Classification"):
            return EMBEDDING
        task = next((t for end, t in _TASKS.items() if self.architecture.endswith(end)), None)
        if task != CLASSIFICATION:
            return task
        problem = self.config.get("problem_type")
        if problem == "multi_label_classification":
            return MULTILABEL
        return REGRESSION if problem == "regression" or len(self.classes) == 1 else task

    @property
    def is_causal(self) -> bool:
        return self.architecture.endswith(("ForCausalLM", "LMHeadModel"))

    @property
    def finds_spans(self) -> bool:
        return self.architecture.endswith("ForQuestionAnswering")

    @property
    def is_ctc(self) -> bool:
        return self.architecture.endswith("ForCTC")

    @cached_property
    def classes(self) -> list[str]:
        """The names of its labels. One that lists synonyms, as ImageNet's do, gives the first."""
        if not self.architecture.endswith(_LABELLED):
            return []
        labels = self.config.get("id2label") or {
            0: "LABEL_0",
            1: "LABEL_1",
        }  # The default is not saved.
        named = {int(number): str(name) for number, name in labels.items()}
        whole = [named.get(number, str(number)) for number in range(len(named))]
        firsts = [name.partition(", ")[0] for name in whole]
        return [
            first if first == name or firsts.count(first) == 1 else name
            for first, name in zip(firsts, whole, strict=True)
        ]


def is_saved_model(path: Path) -> bool:
    """Whether transformers saved it. TensorFlow's format comes first, where there are both."""
    return (path / "config.json").is_file() and not (path / "saved_model.pb").is_file()


def downloaded(place: Path, trust: bool) -> Path:
    """Download a model from the Hub, and give its folder or its one file."""
    name = HubName.of(place)
    if name.file:
        file = name.download([f"{name.file}*"]) / name.file  # With its external weights.
        if not file.is_file():
            raise InputError(f"{name.repository} has no file {name.file}. Check the name.")
        return file
    folder = Folder(name.download([*SETTINGS, *SAFE_WEIGHTS, *(CODE if trust else ())]), name.title)
    if folder.files(SAFE_WEIGHTS):
        return folder.path
    if trust and Folder(name.download(PICKLED_WEIGHTS), name.title).files(PICKLED_WEIGHTS):
        return folder.path
    name.download([f"{each}*" for each in _EXPORTS])
    return folder.path / next((each for each in _EXPORTS if folder.files([each])), "")


def processor_beside(model: Path) -> Path | None:
    """Find the processor that came with a model. Exporters put it beside the file, or one up."""
    if is_on_hub(model):
        name = HubName.of(model)
        places = [Path(str(HubName(name.repository, revision=name.revision)))]
    elif model.is_dir():
        places = [model] if is_saved_model(model) else []
    elif model.name.lower().endswith((".onnx", ".onnx.gz", ".tflite", ".lite")):
        home = model.absolute().parent
        places = [model.parent, *([home.parent] if home.name in ("onnx", "tflite") else [])]
    else:
        return None
    return next((each for each in places if Folder.of(each).medium), None)
