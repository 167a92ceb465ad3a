"""The networks of `paddle.vision.models`, through paddlecnn's nn.Layer escape hatch.

Paddle is imported inside the functions: paddlecnn starts it before it calls them, and
`paddlecnn models vision` need not wait for it.
"""

from typing import Annotated, Any, Literal

from paddlecnn.plugin import model

Network = Literal[
    "alexnet", "densenet121", "densenet161", "densenet169", "densenet201", "densenet264",
    "googlenet", "inception_v3", "mobilenet_v1", "mobilenet_v2", "mobilenet_v3_large",
    "mobilenet_v3_small", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152",
    "resnext50_32x4d", "resnext50_64x4d", "resnext101_32x4d", "resnext101_64x4d",
    "resnext152_32x4d", "resnext152_64x4d", "shufflenet_v2_swish", "shufflenet_v2_x0_25",
    "shufflenet_v2_x0_33", "shufflenet_v2_x0_5", "shufflenet_v2_x1_0", "shufflenet_v2_x1_5",
    "shufflenet_v2_x2_0", "squeezenet1_0", "squeezenet1_1", "vgg11", "vgg13", "vgg16", "vgg19",
    "wide_resnet50_2", "wide_resnet101_2",
]  # fmt: skip


@model(input=(3, 224, 224), layer=True)
def vision(
    input: tuple[int, int, int],
    num_classes: int,
    *,
    network: Annotated[Network, "its name in paddle.vision.models"] = "resnet18",
) -> Any:
    """Any of Paddle's own networks for photos."""
    from paddle.vision import models

    from paddlecnn_vision.adapter import Adapter

    return Adapter(getattr(models, network)(num_classes=num_classes), channels=3)


@model(input=(1, 28, 28), data="mnist", layer=True)
def lenet(input: tuple[int, int, int], num_classes: int) -> Any:
    """Paddle's own LeNet, for 28-pixel images."""
    from paddle.vision.models import LeNet

    from paddlecnn_vision.adapter import Adapter

    return Adapter(LeNet(num_classes), channels=1)
