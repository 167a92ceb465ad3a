"""What a model may declare about itself, besides its layers."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from paddlecnn.choices import Fit, Resample
from paddlecnn.graph.graph import Weights
from paddlecnn.graph.inits import Constant, Glorot, Init
from paddlecnn.graph.ops import Shape

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True, kw_only=True)
class Tutorial:
    """The settings of `--recipe tutorial`: a constant learning rate, and no augmentation."""

    epochs: int
    batch_size: int = 128
    optimizer: Literal["adam", "sgd"] = "adam"
    lr: float = 0.001
    pixels: tuple[float, float] = (0.0, 1.0)
    """The values that black and white take."""
    fit: Fit = "stretch"
    resample: Resample = "lanczos"
    conv_init: Init = field(default_factory=Glorot)
    linear_init: Init = field(default_factory=Glorot)
    bias_init: Init = field(default_factory=lambda: Constant(0.0))


@dataclass(frozen=True)
class Pretrained:
    """A file of weights under this model's parameter names, and its images' mean and std."""

    repository: str | Path
    """A repository on Hugging Face, or the `Path` of a folder, such as the plugin's own."""
    file: str = "model.safetensors"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    deviation: tuple[float, float, float] = (0.229, 0.224, 0.225)
    _: KW_ONLY
    revision: str = "main"
    """A commit's hash keeps the download the same for ever."""
    licence: str | None = None
    convert: Callable[[Weights, Mapping[str, Shape]], Weights] | None = None
    """For a file with other names or layouts: from its tensors and the shapes that the graph's
    parameters have, it makes tensors under those parameters' names."""


@dataclass(frozen=True)
class ModelInfo:
    input: tuple[int, int, int] = (3, 32, 32)
    data: str = "cifar10"
    tutorial: Tutorial | None = None
    pretrained: Pretrained | None = None
    layer: bool = False


def model(
    *,
    input: tuple[int, int, int] = ModelInfo.input,
    data: str = ModelInfo.data,
    tutorial: Tutorial | None = None,
    pretrained: Pretrained | Callable[..., Pretrained | None] | None = None,
    layer: bool = False,
) -> Callable[[Function], Function]:
    """Declare a model's native input, default data set, tutorial recipe and pretrained weights.

    If the weights depend on the model's options, `pretrained` is a function of those options.
    With `layer=True`, the function takes the input shape and the class count, and returns a
    `paddle.nn.Layer`.
    """

    def declare(function: Function) -> Function:
        vars(function)["paddlecnn_model"] = (
            ModelInfo(input, data, tutorial, None, layer),
            pretrained,
        )
        return function

    return declare


def model_info(
    function: Callable[..., object], options: Mapping[str, object] | None = None
) -> ModelInfo:
    """What a model declares. Weights that depend on its options are known only with `options`."""
    info, pretrained = getattr(function, "paddlecnn_model", (ModelInfo(), None))
    if callable(pretrained):
        pretrained = None if options is None else pretrained(**options)
    return replace(info, pretrained=pretrained)
