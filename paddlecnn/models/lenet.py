"""LeNet-5 (LeCun et al., 1998) with ReLU and max pools, as Xinyu Ou's lecture defines it."""

from paddlecnn.plugin import He, Net, Tensor, Tutorial, model

TUTORIAL = Tutorial(epochs=5, pixels=(-1.0, 1.0), conv_init=He())


def _lenet(net: Net, images: Tensor, num_classes: int, last_kernel: int) -> Tensor:
    x = net.max_pool(net.relu(net.conv(images, 6, 5)), 2)
    x = net.max_pool(net.relu(net.conv(x, 16, 5)), 2)
    x = net.relu(net.conv(x, 120, last_kernel))
    x = net.relu(net.linear(net.flatten(x), 84))
    return net.linear(x, num_classes, name="head")


@model(input=(1, 32, 32), data="mnist", tutorial=TUTORIAL)
def lenet5(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """LeNet-5 at its original 32 pixels."""
    return _lenet(net, images, num_classes, last_kernel=5)


@model(input=(1, 28, 28), data="mnist", tutorial=TUTORIAL)
def lenet_mnist(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """LeNet-5 fitted to MNIST's 28 pixels."""
    return _lenet(net, images, num_classes, last_kernel=4)
