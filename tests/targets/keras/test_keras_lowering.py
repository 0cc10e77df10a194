"""Run once per Keras backend."""

import keras
import numpy as np
import pytest
from keras import layers
from verification.soundness.judging import SWEEP
from verification.soundness.keras_models import CURVED, STEPS, random_model

import fuzzer


@pytest.mark.parametrize("seed", range(SWEEP))
def test_random_layers(seed):
    random_model(seed + 1, list(STEPS)).check_both()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SWEEP))
def test_curves_and_products(seed):
    random_model(seed, list(CURVED)).check_network(["body"])


def test_a_final_softmax_is_stripped():
    keras.utils.set_random_seed(0)
    hidden = [keras.Input((4,)), layers.Dense(8, activation="relu"), layers.Dense(3)]
    inputs = np.random.default_rng(0).random((2, 4), "f")
    plain, squashed = (
        fuzzer.certify(keras.Sequential(hidden + last), inputs=inputs).results
        for last in ([], [layers.Softmax()])
    )
    np.testing.assert_allclose([r.radius for r in squashed], [r.radius for r in plain], 1e-2)
    assert all(0 < result.radius < result.upper for result in squashed)
