"""PyTorch's layers with weights or windows, as calls to the builder, with PyTorch's signatures."""

from collections.abc import Sequence
from math import inf

from paddlecnn.plugin import ShapeError, Tensor
from paddlecnn_timm.values import Features, Padded, Parameter, require

Sides = int | Sequence[int]


def conv2d(
    x: Features | Padded,
    weight: Parameter,
    bias: Parameter | None,
    stride: Sides,
    padding: Sides | str,
    dilation: Sides,
    groups: int,
) -> Features:
    require(isinstance(weight, Parameter), "a convolution whose weight is computed")
    filters, _, *kernel = weight.shape
    require(_pair(dilation) == (1, 1) or kernel == [1, 1], "a dilated convolution")
    if isinstance(padding, str):
        require(padding == "same" and all(k % 2 for k in kernel), f"the padding '{padding}'")
        padding = [k // 2 for k in kernel]
    if isinstance(x, Padded):
        require(x.value == 0 and _pair(padding) == (0, 0), "padding that is not zeros")
        # paddlecnn pads opposite sides equally. Where TensorFlow's rule pads the far side more, the
        # kernel gets a first row or column of zeros, which covers the extra padding.
        kernel = [k + far - near for k, near, far in zip(kernel, x.before, x.after, strict=True)]
        padding, x = x.after, x.features
    tensor = _feature_map(x)
    convolved = tensor.net.conv(
        tensor, filters, _pair(kernel), stride=_pair(stride), padding=_pair(padding), groups=groups,
        bias=bias is not None, name=_layer_name(weight, bias=bias),
    )  # fmt: skip
    return Features(convolved)


def linear(x: Features, weight: Parameter, bias: Parameter | None = None) -> Features:
    """On a feature map, it is a 1x1 convolution."""
    require(x.axes[-1] == "c", "a linear layer across positions")
    net, name, width = x.tensor.net, _layer_name(weight, bias=bias), weight.shape[0]
    if len(x.tensor.shape) == 1:
        return x.holding(net.linear(x.tensor, width, bias=bias is not None, name=name))
    return x.holding(net.conv(x.tensor, width, 1, bias=bias is not None, name=name))


def classifier(x: Features, weight: Parameter, bias: Parameter | None, classes: int) -> Features:
    """The head is always a linear layer, which is what fine-tuning looks for."""
    require(x.is_pooled and set(weight.shape[2:]) <= {1}, "a classifier before the pooling")
    net, name = x.tensor.net, _layer_name(weight, bias=bias)
    return Features(
        net.linear(net.flatten(x.tensor), classes, bias=bias is not None, name=name), "nc"
    )


def batch_norm(
    x: Features,
    running_mean: Parameter | None,
    running_var: Parameter | None,
    weight: Parameter,
    bias: Parameter,
    training: bool,
    momentum: float,
    eps: float,
) -> Features:
    require(isinstance(x, Features) and x.axes[1] == "c", "weight standardisation")
    name = _layer_name(weight, bias=bias, running_mean=running_mean, running_var=running_var)
    require(bias and running_mean, "a batch norm without a bias or running statistics")
    # PyTorch's momentum is the share of the statistics that a step replaces.
    return x.holding(
        x.tensor.net.batch_norm(x.tensor, momentum=1 - momentum, epsilon=eps, name=name)
    )


def layer_norm(
    x: Features, shape: Sequence[int], weight: Parameter | None, bias: Parameter | None, eps: float
) -> Features:
    require(len(shape) == 1 and x.axes[-1] == "c", "a layer norm across positions")
    require((weight is None) == (bias is None), "a layer norm without a bias")
    name = _layer_name(weight, bias=bias) if weight else None
    return x.holding(x.tensor.net.layer_norm(x.tensor, epsilon=eps, affine=bool(weight), name=name))


def max_pool2d(
    x: Features | Padded,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Features:
    require(_pair(dilation) == (1, 1) and not return_indices, "a dilated max pool")
    if isinstance(x, Padded):
        require(x.value == -inf and x.before == x.after, "a max pool with uneven padding")
        padding, x = x.after, x.features
    tensor, window = _feature_map(x), (_pair(kernel_size), _pair(stride or kernel_size))
    if ceil_mode:
        _require_whole_windows(tensor, *window, _pair(padding))
    return Features(
        tensor.net.max_pool(tensor, window[0], stride=window[1], padding=_pair(padding))
    )


def avg_pool2d(
    x: Features,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Features:
    require(isinstance(x, Features) and not divisor_override, "an average pool with uneven padding")
    tensor, kernel, margin = _feature_map(x), _pair(kernel_size), _pair(padding)
    net, step = tensor.net, _pair(stride or kernel)
    if ceil_mode:
        _require_whole_windows(tensor, kernel, step, margin)
    pooled = net.avg_pool(tensor, kernel, stride=step, padding=margin)
    if count_include_pad or margin == (0, 0):
        return Features(pooled)
    # paddlecnn counts the padding, so divide by the share of each window that is not padding.
    ones = net.split(tensor, [1, tensor.channels - 1])[0] * 0 + 1
    return Features(pooled / net.avg_pool(ones, kernel, stride=step, padding=margin))


def adaptive_avg_pool2d(x: Features, output_size: Sides) -> Features:
    require(_pair(output_size) == (1, 1), "adaptive pooling to a grid")
    return Features(x.tensor.net.global_avg_pool(_feature_map(x), keep_map=True))


def pad_same(
    x: Features, kernel_size: Sides, stride: Sides, dilation: Sides = 1, value: float = 0
) -> Padded:
    """TensorFlow's rule: enough for ceil(side / stride) outputs, with the odd pixel at the end."""
    windows = zip(_feature_map(x).shape[1:], _pair(kernel_size), _pair(stride), strict=True)
    totals = [max(k - (side % step or step), 0) for side, k, step in windows]
    return Padded(x, _pair([n // 2 for n in totals]), _pair([n - n // 2 for n in totals]), value)


def _pair(value: Sides) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _feature_map(x: Features) -> Tensor:
    require(x.axes == "nchw" and len(x.tensor.shape) == 3, "a window across the channels")
    return x.tensor


def _layer_name(weight: Parameter, **others: Parameter | None) -> str:
    """The layer is named as its module is, so that the weights file needs no renaming."""
    for role, parameter in {"weight": weight, **others}.items():
        fitting = (
            isinstance(parameter, Parameter) and parameter.key == f"{weight.layer_name}.{role}"
        )
        require(parameter is None or fitting, f"a layer whose {role} is computed or shared")
    return weight.layer_name


def _require_whole_windows(x: Tensor, *window: tuple[int, int]) -> None:
    """With `ceil_mode`, PyTorch adds a last window that is cut short, and paddlecnn cannot."""
    sides = list(zip(x.shape[1:], *window, strict=True))
    if any((side + 2 * margin - kernel) % step for side, kernel, step, margin in sides):
        require(all(kernel == step for _, kernel, step, _ in sides), "pooling that rounds up")
        raise ShapeError(
            f"This network halves a {x.shape[1]}x{x.shape[2]} feature map and rounds up, which "
            "paddlecnn cannot. Give an --input whose sides are multiples of 32, such as 3x224x224."
        )
