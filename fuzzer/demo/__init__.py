"""The bundled example for each objective. examples/build_demo.py makes these files."""

from dataclasses import dataclass
from pathlib import Path

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Example:
    description: str
    model: Path
    seeds: Path


EXAMPLES = {
    "nan": Example(
        "a digit classifier with a hand-written softmax",
        _HERE / "digits.keras",
        _HERE / "digits.seeds.npy",
    ),
}
