"""DenseNet (Huang et al., 2017): each layer reads the channels of all the layers before it."""

from typing import Annotated

from paddlecnn.plugin import Net, PaddleCNNError, Tensor, model


def _norm_relu_conv(net: Net, x: Tensor, filters: int, kernel: int) -> Tensor:
    return net.conv(net.relu(net.batch_norm(x)), filters, kernel, padding="same", bias=False)


def _blocks(net: Net, x: Tensor, num_classes: int, depths: list[int], growth: int) -> Tensor:
    for block, depth in enumerate(depths, start=1):
        if block > 1:
            with net.scope(f"transition{block - 1}"):
                x = net.avg_pool(_norm_relu_conv(net, x, x.channels // 2, 1), 2)
        for layer in range(1, depth + 1):
            with net.scope(f"block{block}.layer{layer}"):
                narrow = _norm_relu_conv(net, x, 4 * growth, 1)
                x = net.concat([x, _norm_relu_conv(net, narrow, growth, 3)])
    x = net.global_avg_pool(net.relu(net.batch_norm(x, name="last_norm")))
    return net.linear(x, num_classes, name="head")


def densenet(
    net: Net,
    images: Tensor,
    num_classes: int,
    *,
    depth: Annotated[int, "layers in all: 10, 16, 22 and so on"] = 40,
    growth: Annotated[int, "channels that each layer adds"] = 12,
) -> Tensor:
    """DenseNet-BC for small images."""
    if depth < 10 or (depth - 4) % 6:
        raise PaddleCNNError(f"depth must be 6n + 4, such as 40 or 100, not {depth}.")
    x = net.conv(images, 2 * growth, 3, padding="same", bias=False, name="stem")
    return _blocks(net, x, num_classes, [(depth - 4) // 6] * 3, growth)


@model(input=(3, 224, 224))
def densenet121(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """DenseNet-121, for photos."""
    with net.scope("stem"):
        x = net.conv(images, 64, 7, stride=2, padding="same", bias=False)
        x = net.max_pool(net.relu(net.batch_norm(x)), 3, stride=2, padding=1)
    return _blocks(net, x, num_classes, [6, 12, 24, 16], growth=32)
