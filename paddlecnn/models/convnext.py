"""ConvNeXt (Liu et al., 2022), under timm's parameter names so that its weights load."""

from typing import Literal, NamedTuple

from paddlecnn.plugin import Constant, Net, Normal, Pretrained, Tensor, model

EPSILON = 1e-6
SMALL = Normal(0.02, truncated=True)


class Variant(NamedTuple):
    width: int
    """Of the first stage. Each later stage doubles it."""
    depths: tuple[int, ...]
    revision: str = "main"


Size = Literal["tiny", "small", "base", "large"]
VARIANTS: dict[Size, Variant] = {
    "tiny": Variant(96, (3, 3, 9, 3), "342f2588bb2ea79d793d0712c9be16ec6ae0149a"),
    "small": Variant(96, (3, 3, 27, 3)),
    "base": Variant(128, (3, 3, 27, 3)),
    "large": Variant(192, (3, 3, 27, 3)),
}


def _weights(size: Size) -> Pretrained:
    revision = VARIANTS[size].revision
    return Pretrained(f"timm/convnext_{size}.fb_in22k", revision=revision, licence="Apache-2.0")


def _block(net: Net, x: Tensor) -> Tensor:
    width = x.channels
    y = net.conv(x, width, 7, padding="same", groups=width, init=SMALL, name="conv_dw")
    y = net.layer_norm(y, epsilon=EPSILON, name="norm")
    y = net.gelu(net.conv(y, 4 * width, 1, init=SMALL, name="mlp.fc1"))
    y = net.conv(y, width, 1, init=SMALL, name="mlp.fc2")
    return x + net.layer_scale(y, init=Constant(1e-6), name="gamma")


@model(input=(3, 224, 224), pretrained=_weights)
def convnext(net: Net, images: Tensor, num_classes: int, *, size: Size = "tiny") -> Tensor:
    """ConvNeXt, the most accurate network here, with ImageNet-22k weights for --pretrained."""
    width, depths, _ = VARIANTS[size]
    x = net.conv(images, width, 4, stride=4, init=SMALL, name="stem.0")
    x = net.layer_norm(x, epsilon=EPSILON, name="stem.1")
    for stage, depth in enumerate(depths):
        with net.scope(f"stages.{stage}"):
            if stage > 0:
                x = net.layer_norm(x, epsilon=EPSILON, name="downsample.0")
                x = net.conv(x, width << stage, 2, stride=2, init=SMALL, name="downsample.1")
            for block in range(depth):
                with net.scope(f"blocks.{block}"):
                    x = _block(net, x)
    x = net.layer_norm(net.global_avg_pool(x), epsilon=EPSILON, name="head.norm")
    return net.linear(x, num_classes, name="head.fc")
