"""Seeds and domains, from users' files and options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InputSpec:
    """One input as the model declares it."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    """Of one row. None stands for a length that the model leaves open."""

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}{shape_text(self.shape)}"


def shape_text(shape: tuple[int | None, ...]) -> str:
    return f"[{', '.join('?' if length is None else str(length) for length in shape)}]"
