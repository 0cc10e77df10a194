"""Decide which processor each model gets."""

from dataclasses import replace
from os import fspath
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.inputs.hub import HubName, is_on_hub
from fuzzer.inputs.media import medium_of
from fuzzer.inputs.scaling import Scaling
from fuzzer.loading.source import Source
from fuzzer.options.types import PathLike
from fuzzer.targets.huggingface.folder import Folder, processor_beside


def with_processor(source: Source, named: PathLike | None, seeds: Any, scaling: Scaling) -> Source:
    """Give a model the processor that is `named`, or else its own, if the `seeds` need one."""
    if named is not None:
        return replace(source, processor=_place(fspath(named)))
    if source.processor or scaling or not (own := own_processor(source)):
        return source
    return replace(source, processor=own) if Folder.of(own).medium == medium_of(seeds) else source


def beside_another(source: Source, tested: Source) -> Source:
    """Give a compared model its own processor, or else that of the model under test."""
    if not tested.processor:
        return source
    return replace(source, processor=own_processor(source) or tested.processor)


def own_processor(source: Source) -> Path | None:
    return processor_beside(source.path) if source.path and not source.attribute else None


def _place(name: str) -> Path:
    if is_on_hub(name):
        return Path(str(replace(HubName.of(name), file=None).pinned()))
    if not (path := Path(name)).exists():
        raise InputError(f"--processor {name}: no such folder. Name one, or hf:OWNER/NAME.")
    return path if path.is_dir() else path.parent
