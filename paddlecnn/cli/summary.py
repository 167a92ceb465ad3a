"""`paddlecnn summary`: a network's layers, shapes and parameters."""

import re
from pathlib import Path

import click

from paddlecnn.cli import options
from paddlecnn.cli.console import say, say_json, say_table
from paddlecnn.errors import UsageError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph, Node
from paddlecnn.graph.ops import format_shape
from paddlecnn.registry import finder
from paddlecnn.registry.models import InputShape, load_model

SHOWN_ROLES = ("weight", "bias")


@click.command()
@click.argument("model", metavar="MODEL_OR_DIR", shell_complete=options.complete_model)
@options.input_shape
@click.option("--classes", type=click.IntRange(min=2), help="How many classes.  [default: 10]")
@options.model_options
@options.as_json
def command(
    model: str,
    input: InputShape | None,
    classes: int | None,
    model_options: dict[str, str],
    as_json: bool,
) -> None:
    """Show the layers of a network, given by name, as FILE.py:FUNCTION or as a model directory."""
    if _means_a_folder(model):
        from paddlecnn.store.model_dir import read_model

        if input or classes or model_options:
            raise UsageError(f"{model} is already built, so it takes no --input, --classes or -M.")
        graph = read_model(Path(model))[0].graph
    else:
        graph = _build(model, input, classes or 10, model_options)
    fixed = sum(p.size for p in graph.parameters.values()) - graph.trainable_count
    products = graph.total_multiplications
    if as_json:
        layers = [_as_record(graph, node) for node in graph.nodes]
        totals = {"parameters": graph.trainable_count, "fixed": fixed, "multiplications": products}
        say_json({"model": model, "input": graph.input, **totals, "layers": layers})
        return
    rows = [row for node in graph.nodes for row in _as_rows(graph, node)]
    first = ("images", "", format_shape(graph.input), "", "")
    say_table(("Layer", "Kind", "Output", "Weights", "Parameters"), [first, *rows], right=1)
    say(f"\n{graph.trainable_count:,} trainable parameters")
    if fixed:
        say(f"{fixed:,} frozen parameters and running statistics")
    if products:
        say(f"{products:,} multiplications an image")


def _means_a_folder(text: str) -> bool:
    if Path(text).is_dir():
        return not finder.named("model", text)
    return Path(text).name != text and ".py" not in text


def _build(name: str, input: InputShape | None, classes: int, given: dict[str, str]) -> Graph:
    model = load_model(name, given)
    graph = model.build(input or model.info.input, classes)
    if model.factory:  # Only Paddle can tell what an nn.Layer holds.
        from paddlecnn.backend.lowering.nn_layer import describe

        graph, _ = describe(graph, model.factory, seed=0)
    return graph


def _as_record(graph: Graph, node: Node) -> dict[str, object]:
    parameters = graph.parameters_of(node)
    return {
        "name": node.name,
        "kind": _kind(node.op),
        "output": graph.shapes[node.name],
        "weights": {p.role: p.shape for p in parameters},
        "parameters": sum(p.size for p in parameters if p.trainable),
    }


def _as_rows(graph: Graph, node: Node) -> list[tuple[str, ...]]:
    start = (node.name, _kind(node.op), format_shape(graph.shapes[node.name]))
    trainable = [p for p in graph.parameters_of(node) if p.trainable]
    if isinstance(node.op, ops.Layer):
        own = [(p.name, "", "", format_shape(p.shape), f"{p.size:,}") for p in trainable]
        return [(*start, "", ""), *own]
    shapes = [format_shape(p.shape) for p in graph.parameters_of(node) if p.role in SHOWN_ROLES]
    count = f"{sum(p.size for p in trainable):,}" if shapes else ""
    return [(*start, " + ".join(shapes), count)]


def _kind(op: ops.Op) -> str:
    match op:
        case ops.Conv() | ops.Pool():
            name = "conv" if isinstance(op, ops.Conv) else f"{op.reduce} pool"
            stride = f" /{op.stride[0]}" if op.stride != (1, 1) else ""
            return f"{name} {format_shape(op.kernel)}{stride}"
        case ops.Activation() | ops.Arithmetic():
            return op.function
        case ops.Dropout():
            return f"dropout {op.rate:g}"
        case ops.Layer():
            return "nn.Layer"
    return re.sub("(?<=.)([A-Z])", r" \1", type(op).__name__).lower()
