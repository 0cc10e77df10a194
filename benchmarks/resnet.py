"""ResNet-18 with random weights, for PyTorch and for Keras. Its speed does not depend on them."""

STAGES = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]
"""The width and the stride of each block."""
CLASSES = 1000


def torch_resnet():
    import torch
    from torch import nn

    def convolution(before, width, size, stride):
        layer = nn.Conv2d(before, width, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(width))

    class Block(nn.Module):
        def __init__(self, before, width, stride):
            super().__init__()
            self.first = convolution(before, width, 3, stride)
            self.second = convolution(width, width, 3, 1)
            self.skip = nn.Identity() if stride == 1 else convolution(before, width, 1, stride)

        def forward(self, x):
            return (self.second(self.first(x).relu_()) + self.skip(x)).relu_()

    torch.manual_seed(0)
    return nn.Sequential(
        convolution(3, 64, 7, 2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        *(Block(width // stride, width, stride) for width, stride in STAGES),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, CLASSES),
    ).eval()


def keras_resnet(side):
    import keras
    from keras import layers

    def convolution(x, width, size, stride):
        x = layers.Conv2D(width, size, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    keras.utils.set_random_seed(0)
    pictures = keras.Input((side, side, 3))
    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(convolution(pictures, 64, 7, 2)))
    for width, stride in STAGES:
        skip = x if stride == 1 else convolution(x, width, 1, stride)
        x = convolution(layers.ReLU()(convolution(x, width, 3, stride)), width, 3, 1)
        x = layers.ReLU()(x + skip)
    return keras.Model(pictures, layers.Dense(CLASSES)(layers.GlobalAveragePooling2D()(x)))
