"""The model `timm`, which replays a network's trace on paddlecnn's builder."""

from collections.abc import Mapping
from math import prod
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.plugin import Net, PaddleCNNError, Pretrained, Tensor, model
from paddlecnn_timm import layers
from paddlecnn_timm.functions import FUNCTIONS
from paddlecnn_timm.traces import Call, Trace, load_trace
from paddlecnn_timm.values import Features, Parameter, Unsupported, require

Weights = dict[str, NDArray[np.float32]]


def published_weights(name: str) -> Pretrained | None:
    trace = load_trace(name)
    if not trace.repository:
        return None
    mean, std = ((values[0], values[1], values[2]) for values in (trace.mean, trace.std))
    return Pretrained(
        trace.repository, mean=mean, deviation=std, licence=trace.licence, convert=convert_weights
    )


@model(input=(3, 224, 224), pretrained=published_weights)
def timm(
    net: Net,
    images: Tensor,
    num_classes: int,
    *,
    name: Annotated[str, "timm's name for it, with any tag of its weights"] = "resnet18",
) -> Tensor:
    """Any of timm's CNNs whose layers paddlecnn has."""
    return replay(name, load_trace(name), images, num_classes)


def replay(name: str, trace: Trace, images: Tensor, num_classes: int) -> Tensor:
    results: dict[str, Any] = {}
    has_head = False
    for call in trace.calls:
        args = _resolved(call.args, results)
        kwargs = {key: _resolved(value, results) for key, value in call.kwargs.items()}
        try:
            if call.function == "placeholder":
                result: Any = Features(images)
            elif _is_classifier(call, args, trace.classes):
                require(not has_head, "a second classifier")
                result, has_head = layers.classifier(args[0], args[1], args[2], num_classes), True
            else:
                result = _apply(call, args, kwargs)
        except Unsupported as error:
            raise PaddleCNNError(
                f"Cannot use '{name}', because its layer {call.layer} needs {error}, which "
                "paddlecnn does not have. Choose another network, such as regnety_016."
            ) from None
        if kwargs.get("inplace"):  # Whatever reads the input later sees the change.
            results |= {key: result for key, value in results.items() if value is args[0]}
        results[call.name] = result
    logits: Tensor = result.tensor
    return logits


def convert_weights(stored: Weights, shapes: Mapping[str, tuple[int, ...]]) -> Weights:
    """timm's tensors in the graph's shapes. Those that fit in no way are left for the error."""
    converted = {}
    for name, shape in shapes.items():
        # A parameter that belongs to no layer, such as a layer scale, has no suffix in the file.
        value = stored.get(name, stored.get(name.removesuffix(".weight")))
        if value is None:
            continue
        if value.ndim == len(shape) == 4:  # `layers.conv2d` says why a kernel may have grown.
            extra = np.clip(np.subtract(shape[2:], value.shape[2:]), 0, 1)
            value = np.pad(value, [(0, 0), (0, 0), (extra[0], 0), (extra[1], 0)])
        elif value.size == prod(shape):
            value = value.reshape(shape)
        converted[name] = value
    return converted


def _is_classifier(call: Call, args: list[Any], classes: int) -> bool:
    return call.function in ("linear", "conv2d") and args[1].shape[0] == classes


def _apply(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if call.function in ("default", "output"):
        return args[0]
    if call.function == "parameter":
        require(args[1] is not None, "a constant tensor")
        return Parameter(args[0], tuple(args[1]))
    require(call.function in FUNCTIONS, f"the function {call.function}")
    try:
        return FUNCTIONS[call.function](*args, **kwargs)
    except (TypeError, AttributeError) as error:  # It was given other arguments than it knows.
        raise Unsupported(f"an unusual form of the function {call.function}") from error


def _resolved(value: Any, results: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_resolved(item, results) for item in value]
    if not isinstance(value, dict):
        return value
    if "slice" in value:
        return slice(*_resolved(value["slice"], results))
    return float(value["float"]) if "float" in value else results[value["result"]]
