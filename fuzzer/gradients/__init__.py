"""Gradients for the runtimes that have none, by reverse-mode differentiation in NumPy.

A runtime describes each operation by a rule that computes it with ordinary NumPy calls, which
`tape` records. Weights are read where they lie, and no session is opened, so the gradient of any
tensor in any other costs no further copy of the model.

These gradients only steer a search. They pass straight through rounding, and are 0 where a slope
is infinite, so they say nothing of the gradients that training would meet.
"""

from fuzzer.errors import ModelError


class NoGradient(ModelError):
    """The gradient cannot be derived. The message names the operation that is in the way."""

    @classmethod
    def because(cls, message: str) -> "NoGradient":
        return cls(cls.__name__, message)
