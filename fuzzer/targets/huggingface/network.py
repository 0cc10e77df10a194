"""A transformers model, as a PyTorch module that takes a processor's arrays."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from fuzzer.errors import InputError
from fuzzer.targets import EMBEDDING, GENERATED, LEADS, Options
from fuzzer.targets.huggingface.backbones import without_timm
from fuzzer.targets.huggingface.decoding import NEW_TOKENS, PROMPT, RIVALS
from fuzzer.targets.huggingface.folder import PICKLED_WEIGHTS, SAFE_WEIGHTS, Folder
from fuzzer.targets.huggingface.library import loading, transformers
from fuzzer.targets.huggingface.text import IDS, MASK
from mutators.device import Batch

_FORCED_LEAD = 100.0  # Where the model's settings allow only one token.


def load_model(folder: Folder, options: Options) -> Any:
    """Load the weights in float32, however they were saved."""
    is_safe = bool(folder.files(SAFE_WEIGHTS))
    if not is_safe:
        if not (folder.files(PICKLED_WEIGHTS) or folder.name.startswith("hf:")):
            raise InputError(
                f"{folder.name} holds no PyTorch weights. Name the model's own file, or save it "
                "with save_pretrained."
            )
        options.require_trust(folder.name, "has no safetensors weights, and the others are pickles")
    library = transformers()
    with loading(folder, "model", options) as keywords:
        model, report = _model_class(library, folder, options).from_pretrained(
            folder.path,
            dtype=torch.float32,
            use_safetensors=is_safe,
            output_loading_info=True,
            **keywords,
            **without_timm(library, folder),
        )
    missing = sorted(report["missing_keys"])
    if any(name.startswith("pooler.") for name in missing):
        model.pooler = None
    # SpecAugment's vector is only used in training.
    if made_up := [n for n in missing if not n.startswith("pooler.") and "masked_spec" not in n]:
        raise InputError(
            f"{folder.name} has no weights for {', '.join(made_up[:3])}, which would be drawn at "
            "random. Save the whole model."
        )
    return model


def _model_class(library: Any, folder: Folder, options: Options) -> Any:
    own_code = folder.config.get("auto_map", {})
    if not (own_code and options.trust) and hasattr(library, folder.architecture):
        return getattr(library, folder.architecture)
    if own_code:
        options.require_trust(folder.name, "brings Python files for its model")
    named = (auto for auto, name in own_code.items() if str(name).endswith(folder.architecture))
    return getattr(library, next((n for n in named if "Model" in n), "AutoModel"))


class Network(torch.nn.Module):
    """Calls the model without its cache or, if it is given `NEW_TOKENS`, lets it generate."""

    def __init__(self, model: Any, folder: Folder, task: str | None) -> None:
        super().__init__()
        if task == EMBEDDING:
            model = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
        self.model, self.folder = model, folder
        takes_cache = "use_cache" in inspect.signature(model.forward).parameters
        self._keywords = {"use_cache": False} if takes_cache else {}

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        """Keep the names that the layers have in the model."""
        return self.model.named_modules(*args, **kwargs)

    def forward(
        self,
        pixel_values: Any = None,
        input_values: Any = None,
        input_features: Any = None,
        **inputs: Any,
    ) -> Any:
        alone = {
            "pixel_values": pixel_values,
            "input_values": input_values,
            "input_features": input_features,
        }
        inputs |= {name: values for name, values in alone.items() if values is not None}
        if NEW_TOKENS in inputs:
            return self._generate(int(inputs.pop(NEW_TOKENS)), inputs)
        return self.model(**inputs, **self._keywords)

    def _generate(self, length: int, inputs: Batch) -> Batch:
        if not self.model.config.is_encoder_decoder:  # It goes on from the last column.
            order = inputs[MASK].argsort(dim=1, stable=True)
            inputs = {name: inputs[name].gather(1, order) for name in (IDS, MASK)}
        elif self.model.config.model_type == "whisper":  # Or it encodes again to find the language.
            inputs = {"encoder_outputs": self.model.get_encoder()(inputs["input_features"])}
        steps, library = _Steps(), transformers()
        self.model.generate(
            **inputs,
            do_sample=False,
            num_beams=1,
            max_new_tokens=length,
            logits_processor=library.LogitsProcessorList([steps]),
        )
        return steps.outputs(length, self.model.generation_config.eos_token_id)

    def with_linear_layers(self) -> "Network":
        """Give it with `Linear` in place of GPT-2's `Conv1D`, which a quantizer would pass over."""
        kind = transformers().pytorch_utils.Conv1D
        if not any(isinstance(each, kind) for each in self.modules()):
            return self
        twin = copy.deepcopy(self, {id(each): each for each in self.parameters()})
        for name, layer in list(twin.named_modules()):
            if isinstance(layer, kind):
                linear = torch.nn.Linear(*layer.weight.shape, device="meta")
                linear.weight, linear.bias = torch.nn.Parameter(layer.weight.T), layer.bias
                twin.model.set_submodule(name, linear)
        return twin


class _Steps:
    """Notes the two best tokens of each step, after the model's own rules have applied."""

    def __init__(self) -> None:
        self._steps: list[tuple[Any, Any, Any]] = []

    def __call__(self, before: Any, scores: Any) -> Any:
        if not self._steps:
            self._prompt, self._classes, self._is_first_pass = before, scores.shape[1], True
        # Whisper may start again, from the last time stamp that it wrote.
        self._is_first_pass &= before.shape[1] == self._prompt.shape[1] + len(self._steps)
        if self._is_first_pass:
            top, best = scores.max(dim=1, keepdim=True)
            second, rival = scores.scatter(1, best, -torch.inf).max(dim=1, keepdim=True)
            lead = (top - second).clamp(max=_FORCED_LEAD).where(top.isfinite(), torch.nan)
            self._steps.append((best, rival, lead))
        return scores

    def outputs(self, length: int, ends: int | list[int] | None) -> Batch:
        best, rivals, leads = (torch.cat(each, dim=1) for each in zip(*self._steps, strict=True))
        is_end = torch.isin(best, best.new_tensor(-1 if ends is None else ends))
        is_over = is_end.cumsum(dim=1) > is_end
        room, pad = (0, length - best.shape[1]), torch.nn.functional.pad
        return {
            GENERATED: pad(best.masked_fill(is_over, -1), room, value=-1),
            LEADS: pad(leads.masked_fill(is_over, 0), room),
            RIVALS: pad(rivals, room),
            PROMPT: self._prompt,
            "classes": torch.tensor([self._classes]),
        }
