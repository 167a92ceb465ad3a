"""ShuffleNet V2 (Ma et al., 2018): a block works on half the channels, then mixes the halves."""

from typing import Annotated, Literal

from paddlecnn.plugin import Net, Tensor, model

# The three stages' widths, then the last convolution's.
WIDTHS = {
    "0.5": (48, 96, 192, 1024),
    "1.0": (116, 232, 464, 1024),
    "1.5": (176, 352, 704, 1024),
    "2.0": (244, 488, 976, 2048),
}


def _pointwise(net: Net, x: Tensor, filters: int) -> Tensor:
    return net.relu(net.batch_norm(net.conv(x, filters, 1, bias=False)))


def _depthwise(net: Net, x: Tensor, stride: int) -> Tensor:
    x = net.conv(x, x.channels, 3, stride=stride, padding="same", groups=x.channels, bias=False)
    return net.batch_norm(x)


def _block(net: Net, x: Tensor, width: int, stride: int) -> Tensor:
    if stride == 1:
        kept, x = net.split(x, 2)
    else:
        kept = _pointwise(net, _depthwise(net, x, stride), width // 2)
    x = _depthwise(net, _pointwise(net, x, width // 2), stride)
    return net.channel_shuffle(net.concat([kept, _pointwise(net, x, width // 2)]), groups=2)


@model(input=(3, 224, 224))
def shufflenet(
    net: Net,
    images: Tensor,
    num_classes: int,
    *,
    scale: Annotated[Literal["0.5", "1.0", "1.5", "2.0"], "the paper's width"] = "1.0",
) -> Tensor:
    """ShuffleNet V2, a light network for photos."""
    *widths, last = WIDTHS[scale]
    with net.scope("stem"):
        x = net.conv(images, 24, 3, stride=2, padding="same", bias=False)
        x = net.max_pool(net.relu(net.batch_norm(x)), 3, stride=2, padding=1)
    for stage, (width, depth) in enumerate(zip(widths, (4, 8, 4), strict=True), start=2):
        for block in range(depth):
            with net.scope(f"stage{stage}.{block}"):
                x = _block(net, x, width, stride=2 if block == 0 else 1)
    x = net.global_avg_pool(_pointwise(net, x, last))
    return net.linear(x, num_classes, name="head")
