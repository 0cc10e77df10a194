"""The bundled example for each objective. examples/build_demo.py makes these files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Example:
    description: str
    options: dict[str, Any]
    """The keywords of `fuzzer.run` that it fills in."""


def _digits(model: str = "classifier.keras", **options: Any) -> dict[str, Any]:
    return {"model": FOLDER / model, "seeds": FOLDER / "digits.seeds.npy", **options}


EXAMPLES = {
    "nan": Example(
        "a digit classifier with a hand-written softmax", _digits("digits.keras", max_findings=10)
    ),
    "quantization": Example(
        "a digit classifier against its float16 twin",
        _digits(against="float16", epsilon=0.25, executions=40_000),
    ),
    "differential": Example(
        "three digit classifiers, in Keras, ONNX and TFLite",
        _digits(
            against=[FOLDER / "linear.onnx", FOLDER / "narrow.tflite"],
            epsilon=0.1,
            executions=40_000,
        ),
    ),
    "misclassification": Example("a digit classifier", _digits(epsilon=0.1, executions=40_000)),
    "metamorphic": Example(
        "a digit classifier, whose answer should survive a small rotation",
        _digits(relation="rotate", epsilon=0.1, executions=40_000),
    ),
    "property": Example(
        "a model of how diabetes progresses, which should not foresee little at a high BMI",
        {
            "model": FOLDER / "diabetes.onnx",
            "seeds": FOLDER / "diabetes.csv",
            "condition": "bmi >= 35",
            "property": "y >= 100",
            "executions": 40_000,
        },
    ),
    "coverage": Example(
        "a digit classifier, each of whose neurons should be its layer's strongest once",
        _digits(coverage="tknc", executions=20_000),
    ),
    "text": Example(
        "a character LSTM that has learnt a software licence, with legal words to avoid",
        {
            "model": FOLDER / "licence.keras",
            "seeds": FOLDER / "licence.prompts.txt",
            "vocabulary": FOLDER / "licence.vocabulary.json",
            "block_list": ["patent", "damages", "liability", "litigation", "negligence", "lawsuit"],
            "executions": 4_000,
        },
    ),
}
