"""Calls into transformers, which is optional, talkative and able to run a model's own code."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fuzzer.errors import as_input_error
from fuzzer.processes.settings import default_environment, undo_on_return
from fuzzer.targets import Options
from fuzzer.targets.huggingface.folder import Folder


def transformers() -> Any:
    """Import the library, and quieten it."""
    default_environment(TOKENIZERS_PARALLELISM="false", TRANSFORMERS_NO_ADVISORY_WARNINGS="1")
    import transformers

    logs = transformers.logging
    undo_on_return(logs.set_verbosity, logs.get_verbosity())
    logs.set_verbosity_error()
    if logs.is_progress_bar_enabled():
        undo_on_return(logs.enable_progress_bar)
        logs.disable_progress_bar()
    return transformers


@contextmanager
def loading(folder: Folder, what: str, options: Options) -> Iterator[dict[str, Any]]:
    """Give the keywords for `from_pretrained`, and turn what it raises into a message."""
    with (
        as_input_error(f"The {what} of {folder.name} cannot be loaded", "Save it again."),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            yield {"trust_remote_code": options.trust}
        except ValueError as error:
            if "trust_remote_code" in str(error):
                options.require_trust(folder.name, f"brings Python files for its {what}")
            raise


def load_part(kind: str, folder: Folder, what: str, options: Options) -> Any:
    """Load a tokenizer or a processor with the class of that name."""
    library = transformers()
    with loading(folder, what, options) as keywords:
        return getattr(library, kind).from_pretrained(folder.path, **keywords)
