"""A network of the kind that holds the CIFAR-10 speed records.

The design is Keller Jordan's airbench ("94% on CIFAR-10 in 3.29 Seconds on a Single GPU", 2024).
"""

from typing import Annotated, Literal

from paddlecnn.plugin import Identity, Net, Normal, Tensor, Whitening, model

# Each group's convolutions. The first of them is followed by a pool.
GROUPS: dict[str, list[tuple[int, ...]]] = {
    "micro": [(16,), (64, 64), (64, 64)],
    "tiny": [(24, 24), (48, 48), (48, 48)],
    "small": [(32, 32), (128, 128), (128, 128)],
    "large": [(64, 64), (256, 256), (256, 256)],
}
Size = Literal["micro", "tiny", "small", "large"]


def _conv(net: Net, x: Tensor, width: int) -> Tensor:
    return net.conv(x, width, 3, padding="same", bias=False, init=Identity())


def _norm_and_gelu(net: Net, x: Tensor) -> Tensor:
    # A run is only a few hundred steps long, so the statistics must follow quickly.
    return net.gelu(net.batch_norm(x, momentum=0.6, trainable="bias"))


@model()
def speednet(
    net: Net,
    images: Tensor,
    num_classes: int,
    *,
    size: Annotated[Size, "larger is slower and better"] = "small",
    widths: Annotated[tuple[int, ...], "filters in each group, in place of a size"] = (),
) -> Tensor:
    """A whitening network that learns small images in the least time."""
    # A 2x2 patch has 4 directions a channel. Each comes with both signs, so no value is lost.
    # Most of a small network's time goes to the largest maps, so `micro` saves there.
    lean = size == "micro" and not widths
    filters = min(16, 8 * images.channels) if lean else 8 * images.channels
    x = net.conv(images, filters, 2, bias=False, init=Whitening(), trainable=False, name="whiten")
    x = net.relu(x) if lean else net.gelu(x)
    groups = [(width, width) for width in widths] or GROUPS[size]
    for number, (first, *others) in enumerate(groups, start=1):
        with net.scope(f"group{number}"):
            x = _norm_and_gelu(net, net.max_pool(_conv(net, x, first), 2))
            for width in others:
                x = _norm_and_gelu(net, _conv(net, x, width))
    channels, height, width = x.shape
    x = net.flatten(net.max_pool(x, (height, width)))
    return net.linear(x, num_classes, bias=False, init=Normal(1.0), name="head") / channels
