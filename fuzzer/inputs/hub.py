"""Names of the form hf:OWNER/NAME[/FILE][@REVISION], and the files that they stand for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.errors import InputError, as_input_error
from fuzzer.processes.phases import phase

PREFIX = "hf:"
_NAME = re.compile(r"hf:([\w.-]+(?:/[\w.-]+)?)(?:/([^@]+?))?/?(?:@(.+))?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")


def is_on_hub(name: object) -> bool:
    return isinstance(name, str | Path) and str(name).startswith(PREFIX)


@dataclass(frozen=True)
class HubName:
    repository: str
    file: str | None = None
    revision: str | None = None

    @classmethod
    def of(cls, name: str | Path) -> "HubName":
        found = _NAME.fullmatch(name.as_posix() if isinstance(name, Path) else name)
        if not found or ".." in (found[2] or "").split("/"):
            raise InputError(
                f"{name} is no name on the Hugging Face Hub. Write hf:OWNER/NAME, then /FILE or "
                "@REVISION if you need them."
            )
        return cls(*found.groups())

    def __str__(self) -> str:
        return f"{self.title}@{self.revision}" if self.revision else self.title

    @property
    def title(self) -> str:
        """The name without its revision."""
        return PREFIX + "/".join(filter(None, (self.repository, self.file)))

    def pinned(self) -> "HubName":
        """The same name, at the commit that its revision now stands for."""
        if _COMMIT.fullmatch(self.revision or ""):
            return self
        return replace(self, revision=self.download(["config.json"]).name)

    def download(self, patterns: Sequence[str]) -> Path:
        """Bring the matching files into the Hub's cache, and give the repository's folder there."""
        remedy = "Install modelfuzz's `transformers` extra."
        with as_input_error(f"{self.title} needs the Hub's client", remedy, ImportError):
            import huggingface_hub
            from huggingface_hub.utils.tqdm import disable_progress_bars

        with (
            phase(f"Downloading {self.title}"),
            disable_progress_bars(),
            as_input_error(
                f"{self} cannot be downloaded",
                "Check the name and the network. For a private or gated model, set HF_TOKEN.",
            ),
        ):
            return Path(
                huggingface_hub.snapshot_download(
                    self.repository, revision=self.revision, allow_patterns=list(patterns)
                )
            )
