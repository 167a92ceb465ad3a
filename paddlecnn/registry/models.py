"""Load a model from its name, from FILE.py:FUNCTION, or from a function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.builder import Net, Tensor, build_graph
from paddlecnn.graph.declarations import ModelInfo, model_info
from paddlecnn.graph.graph import IMAGES, Graph, Node
from paddlecnn.graph.ops import format_shape
from paddlecnn.registry import finder
from paddlecnn.registry.blame import Author
from paddlecnn.registry.loading import load_function
from paddlecnn.registry.options import checked, options_of, plain

InputShape = tuple[int, int, int]


@dataclass(frozen=True)
class LayerFactory:
    """Makes a plugin's `paddle.nn.Layer`. It holds only data, so it can go to a worker process."""

    plugin: str
    options: dict[str, Any]

    def __call__(self, input: InputShape, num_classes: int) -> Any:
        model = load_model(self.plugin, self.options)
        with model.author.blamed():
            layer = model.function(input, num_classes, **model.arguments)
        if hasattr(layer, "forward"):
            native = model.info.input
            hint = f"\nIt is made for --input {format_shape(native)}." if input != native else ""
            layer.forward = model.author.blamed(hint)(layer.forward)
        return layer


@dataclass(frozen=True)
class LoadedModel:
    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    """Every option, defaults included, in the type that the function takes."""
    author: Author
    plugin: finder.Plugin | None = None

    @property
    def info(self) -> ModelInfo:
        with self.author.blamed():
            info = model_info(self.function, self.arguments)
        if info.pretrained and info.pretrained.convert:
            convert = self.author.blamed()(info.pretrained.convert)
            return replace(info, pretrained=replace(info.pretrained, convert=convert))
        return info

    @property
    def options(self) -> dict[str, Any]:
        """The arguments as JSON holds them."""
        return {name: plain(value) for name, value in self.arguments.items()}

    @property
    def distribution(self) -> str | None:
        return self.plugin.release if self.plugin else None

    @property
    def factory(self) -> LayerFactory | None:
        if self.plugin and self.info.layer:
            return LayerFactory(self.plugin.qualified_name, self.options)
        return None

    def build(self, input: InputShape, num_classes: int) -> Graph:
        if factory := self.factory:
            op = ops.Layer(factory.plugin, factory.options, num_classes)
            return Graph(input, (Node("layer", op, (IMAGES,)),))
        return build_graph(self._describe, input, num_classes)

    def _describe(self, net: Net, images: Tensor, num_classes: int) -> Tensor:
        with self.author.blamed():
            logits: Tensor = self.function(net, images, num_classes, **self.arguments)
        return logits


def load_model(
    model: str | Callable[..., Any], options: Mapping[str, object] | None = None
) -> LoadedModel:
    """Import the one model asked for, and check its options."""
    _, name, function, author, plugin = load_function("model", model)
    if model_info(function).layer and not plugin:
        raise PaddleCNNError(
            f"The model '{name}' is an nn.Layer, which a model directory can name only as an "
            "installed plugin. Package it: `paddlecnn plugins new NAME --out DIR` makes a start."
        )
    with author.blamed():
        declared = options_of(function)
    given = checked(declared, options or {}, f"model '{name}'")
    defaults = {key: option.default for key, option in declared.items()}
    return LoadedModel(name, function, defaults | given, author, plugin)


def factory_for(graph: Graph) -> LayerFactory | None:
    """What makes a saved graph's nn.Layer again; None for a graph from the builder."""
    op = next((node.op for node in graph.nodes if isinstance(node.op, ops.Layer)), None)
    if op is None:
        return None
    # The name may come from a stranger's model.json, so it must never be taken for a file.
    if not finder.named("model", op.plugin):
        name, _, distribution = op.plugin.partition("@")
        raise PaddleCNNError(
            f"This needs the network rebuilt, and it is an nn.Layer made by the model '{name}' of "
            f"the plugin '{distribution}', which is not installed. Install that plugin."
        )
    factory = load_model(op.plugin, op.options).factory
    if factory is None:
        raise PaddleCNNError(f"The installed model '{op.plugin}' does not make an nn.Layer.")
    return factory
