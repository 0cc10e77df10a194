"""Choose a network's task, and the finish that gives the outputs of that task."""

from dataclasses import dataclass

from fuzzer.errors import InputError
from fuzzer.inputs import PICTURES
from fuzzer.targets import EMBEDDING, GENERATION, TOKENS
from fuzzer.targets.huggingface.decoding import Ctc, Greedy
from fuzzer.targets.huggingface.finish import Finish, PerToken, answers
from fuzzer.targets.huggingface.folder import Folder
from fuzzer.targets.huggingface.pooling import POOLED, Pooling
from fuzzer.targets.huggingface.processor import Processor
from fuzzer.targets.huggingface.text import TextProcessor
from mutators.device import Batch


@dataclass(frozen=True)
class Role:
    task: str | None
    finish: Finish
    classes: tuple[str, ...] = ()


def task_of(folder: Folder, asked: str | None) -> str | None:
    """Give the model's own task, unless `--task` asks for other outputs of the same network."""
    is_other_use = asked == EMBEDDING or (asked == GENERATION and folder.is_causal)
    return asked if is_other_use else folder.task


def own_role(folder: Folder, processor: Processor, task: str | None, length: int | None) -> Role:
    """The role of the very model that the folder describes."""
    if task == EMBEDDING:
        default = "cls" if processor.spec.name == PICTURES else "mean"
        return Role(task, Pooling(folder.embedder, processor, default))
    if task == GENERATION and folder.is_ctc:
        return Role(task, Ctc(folder.config.get("pad_token_id") or 0))
    if task == GENERATION:
        return Role(task, Greedy(processor, length, folder.is_causal))
    if isinstance(processor, TextProcessor) and (task == TOKENS or folder.finds_spans):
        return Role(task, PerToken(processor), tuple(folder.classes))
    return Role(task, Finish(), tuple(folder.classes))


def borrowed_role(
    folder: Folder, processor: Processor, task: str | None, name: str, outputs: Batch
) -> Role:
    """The role of a file or a module that uses the folder's processor.

    It may have been fine-tuned for another task, so its `outputs` for one row have the last word.
    """
    kept = {each: outputs[each].shape for each in answers(outputs)}
    widths, config = {shape[-1] for shape in kept.values() if shape}, folder.config
    state = config.get("hidden_size") or config.get("dim") or config.get("d_model")
    if task != EMBEDDING and _fits(folder, widths, set(kept)):
        if task == GENERATION and not folder.is_ctc:
            raise InputError(
                f"{name} is one step of a model that generates, and only transformers can run the "
                "loop. Name the model that it was exported from."
            )
        if task != TOKENS or all(len(shape) == 3 for shape in kept.values()):
            return own_role(folder, processor, task, None)
        return Role(task, Finish())  # It gives the next token alone.
    if not kept.keys().isdisjoint((*POOLED, "last_hidden_state")) or widths == {state}:
        return own_role(folder, processor, EMBEDDING, None)
    if isinstance(processor, TextProcessor):
        by_token = [n for n, shape in kept.items() if shape[1:-1] == processor.given.shape[1:]]
        if by_token:
            return Role(None, PerToken(processor, by_token))
    return Role(None, Finish())


def _fits(folder: Folder, widths: set[int], names: set[str]) -> bool:
    """Whether outputs are those of the folder's own head. A detector's has a class for nothing."""
    if folder.finds_spans:
        return "start_logits" in names
    if count := len(folder.classes):
        return count in widths or "pred_boxes" in names
    return folder.config.get("vocab_size") in widths
