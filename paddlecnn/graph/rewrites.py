"""Rewrites of a graph that keep its logits. Those that save work state their identity."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph, Node, Weights, redirected

RISING = ("relu", "relu6", "sigmoid", "tanh", "hard_sigmoid")


def only_reader(graph: Graph, node: Node) -> Node | None:
    readers = graph.readers[node.name]
    return readers[0] if len(readers) == 1 else None


def pool_first(graph: Graph) -> Graph:
    """max(f(x)) = f(max(x)) for a rising f, which then has fewer values to work on."""
    nodes = {node.name: node for node in graph.nodes}
    for node in graph.nodes:
        reader = only_reader(graph, node)
        match node.op, reader and reader.op:
            case ops.Activation(function=f), ops.Pool(reduce="max") if reader and f in RISING:
                nodes[node.name] = replace(node, op=reader.op)
                nodes[reader.name] = replace(reader, op=node.op)
    return Graph(graph.input, tuple(nodes.values()))


def freeze(graph: Graph, names: Collection[str]) -> Graph:
    """The graph with these nodes fixed. A batch norm among them uses its running statistics."""
    nodes = (
        replace(node, frozen=tuple(p.role for p in graph.parameters_of(node)))
        if node.name in names
        else node
        for node in graph.nodes
    )
    return Graph(graph.input, tuple(nodes))


def with_embedding(graph: Graph) -> Graph:
    """The graph, with the input of its head joined to the end of its logits."""
    if graph.head is None:
        return graph
    joined = Node("(logits and embedding)", ops.Concat(), (graph.output, graph.head.inputs[0]))
    return Graph(graph.input, (*graph.nodes, joined))


def fold_batch_norms(
    graph: Graph, weights: Weights, training: bool = False
) -> tuple[Graph, Weights]:
    """conv(x, w) * gain + shift = conv(x, w * gain) + shift, for batch norms and layer scales.

    In training, this holds only where both layers are frozen.
    """
    nodes, weights = {node.name: node for node in graph.nodes}, dict(weights)
    for node in graph.nodes:
        norm = only_reader(graph, node)
        if not (isinstance(node.op, ops.Conv) and norm):
            continue
        if not isinstance(norm.op, ops.BatchNorm | ops.LayerScale):
            continue
        both = graph.parameters_of(node) + graph.parameters_of(norm)
        if training and (norm.measures_batch or any(p.trainable for p in both)):
            continue
        own = {p.role: weights.pop(p.name) for p in graph.parameters_of(norm)}
        weight, bias = f"{node.name}.weight", f"{node.name}.bias"
        gain, before = own["weight"], weights.get(bias, np.float32(0))
        if isinstance(norm.op, ops.BatchNorm):
            gain = gain / np.sqrt(own["running_var"] + np.float32(norm.op.epsilon))
            weights[bias] = (before - own["running_mean"]) * gain + own["bias"]
        else:
            weights[bias] = before * gain
        weights[weight] = weights[weight] * gain[:, None, None, None]
        frozen = ("weight", "bias") if training else node.frozen
        nodes[node.name] = replace(nodes[node.name], op=replace(node.op, bias=True), frozen=frozen)
        del nodes[norm.name]
        readers = [nodes[reader.name] for reader in graph.readers[norm.name]]
        nodes |= {reader.name: reader for reader in redirected(readers, norm.name, node.name)}
    return Graph(graph.input, tuple(nodes.values())), weights
