"""The two VGG-style tutorial networks: blocks of 3x3 convolutions, each closed by a max pool."""

from paddlecnn.plugin import He, Net, Tensor, Tutorial, model


def _block(net: Net, x: Tensor, width: int, depth: int) -> Tensor:
    for _ in range(depth):
        x = net.relu(net.conv(x, width, 3, padding="same"))
    return net.max_pool(x, 2)


@model(tutorial=Tutorial(epochs=3, conv_init=He()))
def vgg13(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """VGG-13 with batch norm, from the Paddle tutorial on CIFAR-10."""
    x = images
    for number, width in enumerate((64, 128, 256, 512, 512), start=1):
        with net.scope(f"block{number}"):
            x = _block(net, x, width, depth=2)
            if number < 5:
                x = net.batch_norm(x)
    x = net.flatten(x)
    for _ in range(2):
        x = net.relu(net.linear(x, 1000))
    return net.linear(x, num_classes, name="head")


@model(tutorial=Tutorial(epochs=4, batch_size=20, pixels=(-1.0, 1.0)))
def vgg_mini(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """A six-convolution VGG, from Chen Juncheng's TensorFlow tutorial on CIFAR-10."""
    x = images
    for number, (width, depth) in enumerate([(8, 1), (16, 1), (32, 2), (64, 2)], start=1):
        with net.scope(f"block{number}"):
            x = _block(net, x, width, depth)
    x = net.flatten(x)
    for _ in range(2):
        x = net.tanh(net.linear(x, 64))
    return net.linear(x, num_classes, name="head")
