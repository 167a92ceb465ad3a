"""Load a model from its name, from FILE.py:FUNCTION, or from a function."""

import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddlecnn.errors import PaddleCNNError, did_you_mean
from paddlecnn.graph import ops
from paddlecnn.graph.builder import Net, Tensor, build_graph
from paddlecnn.graph.declarations import ModelInfo, model_info
from paddlecnn.graph.graph import IMAGES, Graph, Node
from paddlecnn.graph.ops import format_shape
from paddlecnn.registry import finder
from paddlecnn.registry.blame import Author
from paddlecnn.registry.options import checked, options_of, plain

InputShape = tuple[int, int, int]
LOOSE_MODULE = "paddlecnn_model_file"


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
            return model_info(self.function, self.arguments)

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
    plugin = None
    if callable(model):
        function, name = model, getattr(model, "__name__", "model")
        author = Author(f"model '{name}'", str(model.__module__).partition(".")[0])
    elif model.endswith(".py") or ".py:" in model:
        name = Path(model).name  # A model directory records this, and holds no absolute path.
        author = Author(f"model '{name}'", LOOSE_MODULE)
        function = _from_file(model, author)
    else:
        name, plugin = model, finder.find("model", model)
        function, author = plugin.load(), plugin.author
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


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let a model's file import its neighbours, as it could if it were run as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _from_file(spec: str, author: Author) -> Callable[..., Any]:
    file, _, name = (f"{spec}:" if spec.endswith(".py") else spec).rpartition(":")
    path = Path(file).expanduser()
    if not path.is_file():
        raise PaddleCNNError(f"There is no file {path}. Give a model as NAME or FILE.py:FUNCTION.")
    with author.blamed(), _importing_from(path.absolute().parent):
        members = runpy.run_path(str(path), run_name=LOOSE_MODULE)
    if callable(function := members.get(name)):
        return _importing_from(path.absolute().parent)(function)  # type: ignore[no-any-return]
    own = [k for k, v in members.items() if getattr(v, "__module__", None) == LOOSE_MODULE]
    problem = f"has no function '{name}'.{did_you_mean(name, own)}" if name else "needs a function."
    raise PaddleCNNError(f"{path} {problem} Give FILE.py:FUNCTION; it defines {own or 'none'}.")
