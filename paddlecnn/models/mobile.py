"""MobileNetV3 (Howard et al., 2019) and EfficientNet (Tan and Le, 2019).

Both are stacks of inverted residual blocks. The parameter names are timm's, so that its weights
load as they are.
"""

from collections.abc import Callable
from typing import NamedTuple

from paddlecnn.plugin import Net, Pretrained, Tensor, model

Activation = Callable[[Tensor], Tensor]


class Block(NamedTuple):
    kernel: int
    stride: int
    expanded: int
    squeezed: int
    """The width inside squeeze-and-excite; 0 leaves it out."""
    width: int


def _conv_norm(
    net: Net,
    x: Tensor,
    names: tuple[str, str],
    width: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
) -> Tensor:
    x = net.conv(
        x, width, kernel, stride=stride, padding="same", groups=groups, bias=False, name=names[0]
    )
    return net.batch_norm(x, name=names[1])


def _inverted_residual(
    net: Net, x: Tensor, block: Block, activate: Activation, excite: tuple[Activation, Activation]
) -> Tensor:
    y = x
    if block.expanded == x.channels:
        depthwise, project = ("conv_dw", "bn1"), ("conv_pw", "bn2")
    else:
        y = activate(_conv_norm(net, y, ("conv_pw", "bn1"), block.expanded))
        depthwise, project = ("conv_dw", "bn2"), ("conv_pwl", "bn3")
    y = activate(_conv_norm(net, y, depthwise, y.channels, block.kernel, block.stride, y.channels))
    if block.squeezed:
        inner, gate = excite
        means = net.global_avg_pool(y, keep_map=True)
        squeezed = inner(net.conv(means, block.squeezed, 1, name="se.conv_reduce"))
        y = y * gate(net.conv(squeezed, y.channels, 1, name="se.conv_expand"))
    y = _conv_norm(net, y, project, block.width)
    return x + y if block.stride == 1 and block.width == x.channels else y


MOBILENET_STAGES = (
    [Block(3, 2, 16, 8, 16)],
    [Block(3, 2, 72, 0, 24), Block(3, 1, 88, 0, 24)],
    [Block(5, 2, 96, 24, 40), Block(5, 1, 240, 64, 40), Block(5, 1, 240, 64, 40)],
    [Block(5, 1, 120, 32, 48), Block(5, 1, 144, 40, 48)],
    [Block(5, 2, 288, 72, 96), Block(5, 1, 576, 144, 96), Block(5, 1, 576, 144, 96)],
)


@model(
    input=(3, 224, 224),
    pretrained=Pretrained(
        "timm/mobilenetv3_small_100.lamb_in1k",
        revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        licence="Apache-2.0",
    ),
)
def mobilenetv3_small(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """MobileNetV3-Small, the quickest network with ImageNet weights for --pretrained."""
    x = net.hard_swish(_conv_norm(net, images, ("conv_stem", "bn1"), 16, 3, stride=2))
    for stage, blocks in enumerate(MOBILENET_STAGES):
        activate = net.relu if stage < 2 else net.hard_swish
        for index, block in enumerate(blocks):
            with net.scope(f"blocks.{stage}.{index}"):
                x = _inverted_residual(net, x, block, activate, (net.relu, net.hard_sigmoid))
    with net.scope("blocks.5.0"):
        x = net.hard_swish(_conv_norm(net, x, ("conv", "bn1"), 576))
    x = net.hard_swish(net.conv(net.global_avg_pool(x, keep_map=True), 1024, 1, name="conv_head"))
    return net.linear(net.flatten(x), num_classes, name="classifier")


# Blocks, kernel, first stride, expansion and width.
EFFICIENTNET_STAGES = (
    (1, 3, 1, 1, 16),
    (2, 3, 2, 6, 24),
    (2, 5, 2, 6, 40),
    (3, 3, 2, 6, 80),
    (3, 5, 1, 6, 112),
    (4, 5, 2, 6, 192),
    (1, 3, 1, 6, 320),
)


@model(
    input=(3, 224, 224),
    pretrained=Pretrained(
        "timm/efficientnet_b0.ra_in1k",
        revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        licence="Apache-2.0",
    ),
)
def efficientnet_b0(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """EfficientNet-B0, with ImageNet weights for --pretrained."""
    x = net.silu(_conv_norm(net, images, ("conv_stem", "bn1"), 32, 3, stride=2))
    for stage, (depth, kernel, first_stride, expansion, width) in enumerate(EFFICIENTNET_STAGES):
        for index in range(depth):
            stride = first_stride if index == 0 else 1
            block = Block(kernel, stride, expansion * x.channels, x.channels // 4, width)
            with net.scope(f"blocks.{stage}.{index}"):
                x = _inverted_residual(net, x, block, net.silu, (net.silu, net.sigmoid))
    x = net.silu(_conv_norm(net, x, ("conv_head", "bn2"), 1280))
    return net.linear(net.global_avg_pool(x), num_classes, name="classifier")
