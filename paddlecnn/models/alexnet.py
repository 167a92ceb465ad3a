"""AlexNet (Krizhevsky et al., 2012) in one column, as Xinyu Ou's lecture defines it."""

from paddlecnn.plugin import He, Net, Tensor, Tutorial, model

# The lecture names no optimiser; the rate is low because nothing here normalises a layer.
TUTORIAL = Tutorial(epochs=10, lr=0.0001, fit="crop", conv_init=He())


@model(input=(3, 227, 227), data="dogs-vs-cats", tutorial=TUTORIAL)
def alexnet(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """AlexNet, for photos."""
    x = net.max_pool(net.relu(net.conv(images, 96, 11, stride=4)), 3, stride=2)
    x = net.max_pool(net.relu(net.conv(x, 256, 5, padding="same")), 3, stride=2)
    for width in (384, 384, 256):
        x = net.relu(net.conv(x, width, 3, padding="same"))
    x = net.flatten(net.max_pool(x, 3, stride=2))
    x = net.linear(net.relu(net.linear(x, 4096)), 4096)
    return net.linear(x, num_classes, name="head")
