"""Seeded random Keras models, which draw every option of every layer that can be lowered."""

import keras
import numpy as np
from keras import layers, ops
from verification.soundness.judging import Subject


class Draw:
    def __init__(self, generator):
        self.generator = generator

    def pick(self, *options):
        return options[self.generator.integers(len(options))]

    def some(self, low, high, x):
        return self.generator.integers(low, high + 1, len(x.shape) - 2).tolist()

    def weights(self, *names, low=-1):
        """NumPy draws them, since JAX would compile each initialiser."""

        def drawn(shape, dtype=None):
            return self.generator.uniform(low, 1, shape).astype("f")

        return {f"{name}_initializer": drawn for name in names}

    def window(self, x):
        step = self.pick(
            {"strides": self.some(1, 1, x)[0] + self.pick(0, 1, 2)},
            {"dilation_rate": self.some(1, 2, x)},
        )
        return {
            "kernel_size": self.some(1, 3, x),
            "padding": self.pick("same", "same", "valid"),
            **step,
        }


def of_rank(name, x, suffix=""):
    return getattr(layers, f"{name}{len(x.shape) - 2}D{suffix}")


def conv(d, x):
    options = {"groups": d.pick(1, 2) if len(x.shape) == 4 else 1, "use_bias": d.pick(False, True)}
    return of_rank("Conv", x)(4, **d.window(x), **options, **d.weights("kernel", "bias"))(x)


def depthwise(d, x):
    options = {"depth_multiplier": d.pick(1, 2), **d.weights("depthwise", "bias")}
    return of_rank("DepthwiseConv", x)(**d.window(x), **options)(x)


def pool(name):
    def step(d, x):
        strides, padding = d.pick(None, d.some(1, 3, x)), d.pick("same", "same", "valid")
        return of_rank(name, x)(d.some(1, 3, x), strides, padding)(x)

    return step


def batch_norm(d, x):
    weights = d.weights("gamma", "beta", "moving_mean") | d.weights("moving_variance", low=0.1)
    options = {"center": d.pick(False, True), "scale": d.pick(False, True)}
    return layers.BatchNormalization(
        d.pick(-1, 1), epsilon=d.pick(1e-3, 0.5), **options, **weights
    )(x)


STEPS = {
    "conv": conv,
    "depthwise": depthwise,
    "average pool": pool("AveragePooling"),
    "max pool": pool("MaxPooling"),
    "batch norm": batch_norm,
    "dense": lambda d, x: layers.Dense(
        4, d.pick(None, "relu", "sigmoid", "tanh", "relu6"), **d.weights("kernel", "bias")
    )(x),
    "global pool": lambda d, x: of_rank(d.pick("GlobalMaxPooling", "GlobalAveragePooling"), x)(
        keepdims=True
    )(x),
    "leaky": lambda d, x: layers.LeakyReLU(d.pick(0.0, 0.3, 2.0))(x),
    "prelu": lambda d, x: layers.PReLU(**d.weights("alpha"), shared_axes=d.pick(None, [1]))(x),
    "relu": lambda d, x: layers.ReLU(d.pick(None, 0.4, 6))(x),
    "scaling": lambda d, x: layers.Normalization(None, 0.3, 2.0)(layers.Rescaling(-2.0, 1.0)(x)),
    "channels": lambda d, x: layers.Normalization(mean=[0, 1, 2, 3], variance=[4, 3, 2, 1])(x),
    "move": lambda d, x: layers.Permute((2, 1))(layers.Reshape((-1, 2))(layers.Dropout(0.5)(x))),
    "pad": lambda d, x: of_rank("ZeroPadding", x)(d.pick(1, 2))(x),
    "crop": lambda d, x: of_rank("Cropping", x)(1)(x),
    "merge": lambda d, x: getattr(
        layers, d.pick("Add", "Subtract", "Average", "Maximum", "Minimum", "Concatenate")
    )()([x, ops.arctan(x) * 2]),
    "sum": lambda d, x: ops.sum(ops.abs(x), axis=d.pick(1, -1), keepdims=True),
}


def recurrent(d, x):
    layer = getattr(layers, d.pick("LSTM", "GRU", "SimpleRNN"))
    steps = layers.Reshape((-1, 4))(x)[:, :2]
    return layer(2, unroll=True, **d.weights("kernel", "recurrent", "bias"))(steps)


def attention(d, x):
    tokens = layers.Reshape((-1, 4))(x)[:, :3]
    keras.utils.set_random_seed(d.pick(0, 1, 2))  # It copies its initialisers, so it draws its own.
    return layers.MultiHeadAttention(2, 2)(tokens, tokens)


CURVED = {
    "gates": lambda d, x: ops.concatenate([ops.gelu(x, False), ops.silu(x), ops.softplus(x)], -1),
    "functions": lambda d, x: ops.sin(x) * ops.exp(x) / ops.sqrt(ops.square(x) + 1),
    "layer norm": lambda d, x: layers.LayerNormalization(epsilon=0.1, **d.weights("gamma"))(x),
    "conv transpose": lambda d, x: of_rank("Conv", x, "Transpose")(
        1, d.some(1, 3, x), 2, d.pick("same", "valid"), **d.weights("kernel", "bias")
    )(x),
    "recurrent": recurrent,
    "attention": attention,
}
"""The steps that only linear bounds are asked about."""
HEADS = (
    lambda x: ops.relu(x - 30),
    lambda x: layers.Softmax()(50 * x),
    lambda x: ops.log_softmax(50 * x),
    lambda x: ops.sigmoid(50 * x),
)


def random_model(seed, names):
    """Those steps, each on the input. Its outputs are their `body`, and a saturated `head`."""
    d = Draw(np.random.default_rng([seed, *"".join(names).encode()]))
    while True:  # Keras refuses some draws.
        shape = *d.generator.integers(5, 8, d.pick(1, 2, 2, 3)).tolist(), 4
        image = keras.Input(shape, name="x")
        try:
            parts = [layers.Flatten()((STEPS | CURVED)[name](d, image)) for name in names]
        except (ValueError, AttributeError):
            continue
        body = layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
        model = keras.Model(image, {"body": body, "head": HEADS[seed % len(HEADS)](body)})
        x = d.generator.normal(size=(1, *shape)).astype("f")
        return Subject(
            model, x, lambda x, m=model: keras.tree.map_structure(ops.convert_to_numpy, m(x))
        )
