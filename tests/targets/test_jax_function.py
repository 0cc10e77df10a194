"""A function that is written in JAX shows its operations, and is still judged by its own call."""

import numpy as np
import pytest
from models import causes

import fuzzer

jnp = pytest.importorskip("jax.numpy")
WEIGHTS = np.random.default_rng(0).normal(0, 1, (200, 2)).astype("f")
SEEDS = np.zeros((2, 200), "f")


def fuzz(function, **options):
    return fuzzer.run(function, seeds=SEEDS, range=(-1, 1), executions=400, **options)


@pytest.mark.parametrize("reduce", [lambda y: {"y": y}, jnp.mean], ids=["rows", "one loss"])
def test_its_gradients_lead_to_an_overflow_that_mutation_would_miss(reduce):
    def model(x):
        return reduce(jnp.exp(x @ jnp.asarray(WEIGHTS)))

    summary = fuzz(model)
    assert "Exp in the model" in causes(summary) and summary.stages["gradient"]
    for finding in summary.findings:
        if finding.cause == "Exp in the model":
            assert (finding.inputs["x"] @ WEIGHTS).max() > 88.7


def test_one_that_cannot_be_traced_is_searched_by_its_outputs():
    summary = fuzz(lambda x: jnp.log(jnp.asarray(np.asarray(x)[:, :2] + 0.5)))
    assert causes(summary) == {"non-finite output"}


def test_what_fails_only_in_a_batch_is_still_found():
    summary = fuzz(lambda x: jnp.sqrt(0.01 - jnp.abs(x - x.mean(axis=0))[:, :2]))
    assert summary.findings and all("only in a batch" in cause for cause in causes(summary))
