"""Rewrites of a graph that keep its function and save work. Each states its identity."""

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


def fold_batch_norms(graph: Graph, weights: Weights) -> tuple[Graph, Weights]:
    """Outside training, norm(conv(x, w)) = conv(x, w * gain) + shift."""
    nodes, weights = {node.name: node for node in graph.nodes}, dict(weights)
    for node in graph.nodes:
        norm = only_reader(graph, node)
        if isinstance(node.op, ops.Conv) and norm and isinstance(norm.op, ops.BatchNorm):
            own = {p.role: weights.pop(p.name) for p in graph.parameters_of(norm)}
            gain = own["weight"] / np.sqrt(own["running_var"] + np.float32(norm.op.epsilon))
            bias = weights.get(f"{node.name}.bias", np.float32(0))
            weights[f"{node.name}.bias"] = (bias - own["running_mean"]) * gain + own["bias"]
            weights[f"{node.name}.weight"] = (
                weights[f"{node.name}.weight"] * gain[:, None, None, None]
            )
            nodes[node.name] = replace(nodes[node.name], op=replace(node.op, bias=True))
            del nodes[norm.name]
            readers = [nodes[reader.name] for reader in graph.readers[norm.name]]
            nodes |= {reader.name: reader for reader in redirected(readers, norm.name, node.name)}
    return Graph(graph.input, tuple(nodes.values())), weights
