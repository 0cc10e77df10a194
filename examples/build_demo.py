"""Train the bundled digit classifier and pick its seeds: python examples/build_demo.py

The digits are the UCI "Optical Recognition of Handwritten Digits" set (Alpaydin and Kaynak,
CC BY 4.0), as scikit-learn ships it.
"""

import keras
import numpy as np
from keras import layers, ops
from sklearn.datasets import load_digits

from fuzzer.demo import EXAMPLES

TRAINING = 1500


def main():
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images = (digits.images / 16).astype("float32")

    image = keras.Input((8, 8), name="image")
    hidden = layers.Flatten(name="flatten")(image)
    for number in (1, 2, 3):
        hidden = layers.Dense(64, activation="relu", name=f"hidden{number}")(hidden)
    logits = layers.Dense(10, name="logits")(hidden)
    trainer = keras.Model(image, logits)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(keras.optimizers.Adam(0.01), loss)
    trainer.fit(images[:TRAINING], digits.target[:TRAINING], epochs=200, verbose=0)

    # The fault: a softmax that does not subtract the largest logit first.
    exponentials = ops.exp(logits)
    probabilities = exponentials / ops.sum(exponentials, axis=1, keepdims=True)
    model = keras.Model(image, {"probabilities": probabilities}, name="digits")

    predicted = model.predict(images, verbose=0)["probabilities"]
    assert np.isfinite(predicted).all(), "No real digit may fail: the search has to find the NaN."
    accuracy = (predicted.argmax(axis=1) == digits.target)[TRAINING:].mean()
    print(f"Held-out accuracy: {accuracy:.1%}")

    first_of_each = np.unique(digits.target[TRAINING:], return_index=True)[1]
    model.save(EXAMPLES["nan"].model)
    np.save(EXAMPLES["nan"].seeds, images[TRAINING:][first_of_each])


if __name__ == "__main__":
    main()
