"""The shallow tutorial networks: two or three convolutions and one hidden dense layer."""

from paddlecnn.plugin import Constant, He, Net, Normal, Tensor, Tutorial, model


@model(tutorial=Tutorial(epochs=10, batch_size=32))
def convnet(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """Three convolutions, from TensorFlow's CNN tutorial."""
    x = net.max_pool(net.relu(net.conv(images, 32, 3)), 2)
    x = net.max_pool(net.relu(net.conv(x, 64, 3)), 2)
    x = net.relu(net.conv(x, 64, 3))
    x = net.relu(net.linear(net.flatten(x), 64))
    return net.linear(x, num_classes, name="head")


@model(tutorial=Tutorial(epochs=10, conv_init=He()))
def cifarnet(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """Three convolutions with max and average pools, from Xinyu Ou's lecture."""
    x = net.max_pool(net.relu(net.conv(images, 32, 5)), 2)
    x = net.avg_pool(net.relu(net.conv(x, 32, 5)), 2)
    x = net.avg_pool(net.relu(net.conv(x, 64, 4)), 2)
    x = net.linear(net.flatten(x), 64)
    return net.linear(x, num_classes, name="head")


CATS_AND_DOGS = Tutorial(
    epochs=1000,
    batch_size=1000,
    optimizer="sgd",
    pixels=(-0.5, 0.5),
    fit="pad",
    resample="bicubic",
    conv_init=Normal(0.1, truncated=True),
    linear_init=Normal(0.1, truncated=True),
    bias_init=Constant(0.1),
)


@model(input=(3, 64, 64), data="dogs-vs-cats", tutorial=CATS_AND_DOGS)
def catdognet(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """Two convolutions and a wide dense layer, from the cats-and-dogs tutorial."""
    x = images
    for width in (32, 64):
        x = net.max_pool(net.relu(net.conv(x, width, 5, padding="same")), 2)
    x = net.dropout(net.relu(net.linear(net.flatten(x), 4096)), 0.2)
    return net.linear(x, num_classes, name="head")
