"""ResNet (He et al., 2015), under timm's parameter names so that its weights load as they are."""

from collections.abc import Callable

from paddlecnn.plugin import Constant, Init, Net, Pretrained, Tensor, model

# A branch whose last scale is zero starts as nothing, so a deep network starts as a shallow one.
SILENT = Constant(0.0)


def _conv_norm(
    net: Net, x: Tensor, n: int, width: int, kernel: int, stride: int = 1, scale: Init | None = None
) -> Tensor:
    x = net.conv(x, width, kernel, stride=stride, padding="same", bias=False, name=f"conv{n}")
    return net.batch_norm(x, init=scale, name=f"bn{n}")


def _basic(net: Net, x: Tensor, width: int, stride: int) -> Tensor:
    x = net.relu(_conv_norm(net, x, 1, width, 3, stride))
    return _conv_norm(net, x, 2, width, 3, scale=SILENT)


def _bottleneck(net: Net, x: Tensor, width: int, stride: int) -> Tensor:
    x = net.relu(_conv_norm(net, x, 1, width, 1))
    x = net.relu(_conv_norm(net, x, 2, width, 3, stride))
    return _conv_norm(net, x, 3, 4 * width, 1, scale=SILENT)


def _resnet(
    net: Net,
    images: Tensor,
    num_classes: int,
    branch: Callable[[Net, Tensor, int, int], Tensor],
    depths: tuple[int, ...],
) -> Tensor:
    x = net.relu(_conv_norm(net, images, 1, 64, 7, stride=2))
    x = net.max_pool(x, 3, stride=2, padding=1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            with net.scope(f"layer{stage + 1}.{block}"):
                y = branch(net, x, 64 << stage, stride)
                if y.shape != x.shape:
                    x = net.conv(x, y.channels, 1, stride=stride, bias=False, name="downsample.0")
                    x = net.batch_norm(x, name="downsample.1")
                x = net.relu(x + y)
    return net.linear(net.global_avg_pool(x), num_classes, name="fc")


@model(
    input=(3, 224, 224),
    pretrained=Pretrained(
        "timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        licence="Apache-2.0",
    ),
)
def resnet18(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """ResNet-18, with ImageNet weights for --pretrained."""
    return _resnet(net, images, num_classes, _basic, (2, 2, 2, 2))


@model(
    input=(3, 224, 224),
    pretrained=Pretrained(
        "timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        licence="Apache-2.0",
    ),
)
def resnet50(net: Net, images: Tensor, num_classes: int) -> Tensor:
    """ResNet-50, with ImageNet weights for --pretrained."""
    return _resnet(net, images, num_classes, _bottleneck, (3, 4, 6, 3))
