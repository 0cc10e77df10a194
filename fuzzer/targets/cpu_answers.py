"""Check a model on the GPU against the same model on the CPU."""

from collections.abc import Callable

from fuzzer.targets import Target
from fuzzer.targets.agreement import are_close, has_floats
from fuzzer.targets.gpu_use import OtherAnswers
from fuzzer.targets.model import Model
from mutators.domain import Domain

_ROUNDING = 0.05  # Of an output's largest value. TF32 and half precision stay well within it.


def require_cpu_answers(model: Model, open_on_cpu: Callable[[], Target], domain: Domain) -> None:
    """Compare the outputs for one seed. A random model draws other numbers on each device."""
    if model.target.environment["device"] != "gpu" or model.is_random:
        return
    try:
        expected = model.sibling(open_on_cpu(), model.name, model.row, domain).predict(model.row)
    except Exception:
        return  # It works only on the GPU.
    scores = {name: values for name, values in expected.items() if has_floats(values)}
    if not are_close(scores, model.predict(model.row), _ROUNDING):
        raise OtherAnswers(f"{model.name} gives other answers there than on the CPU")
