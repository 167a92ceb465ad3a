"""Small networks, and model directories made of them without training."""

import numpy as np

from paddlecnn.backend.inference.saving import save_inference
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.record import DataRecord
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.graph import IMAGES, Graph, redirected
from paddlecnn.graph.ops import ShapeError
from paddlecnn.graph.weights import initial_weights
from paddlecnn.plugin import Normal
from paddlecnn.store.model_dir import write_model

ACTIVATIONS = ("relu", "relu6", "gelu", "silu", "sigmoid", "tanh", "hard_swish", "hard_sigmoid")


def small(net, x, classes):
    for width in (8, 16):
        x = net.relu(net.batch_norm(net.conv(x, width, 3, stride=2, padding=1, bias=False)))
    return net.linear(net.global_avg_pool(x), classes)


def every_op(net, x, classes):
    x = net.batch_norm(net.conv(x, 8, (3, 5), padding="same", bias=False))
    x = net.concat([getattr(net, name)(x * 2) for name in ACTIVATIONS])
    left, right = net.split(net.channel_shuffle(x, 4), [24, 40])
    left = net.layer_scale(net.layer_norm(left))
    left = net.avg_pool(left, 3, stride=2, padding=1)
    right = net.conv(net.max_pool(right, 3, stride=2, padding=1), 24, 3, padding=1, groups=8)
    gate = net.sigmoid(net.conv(net.global_avg_pool(right, keep_map=True), 24, 1))
    x = (left - right * gate) / (gate + 1) + net.parameter((24, 1, 1), init=Normal(1))
    x = net.batch_norm(net.linear(net.dropout(net.flatten(net.batch_norm(x)), 0.5), 12, bias=False))
    x = net.layer_scale(net.layer_norm(x, affine=False))
    return net.linear(net.concat([x, net.parameter((3,), init=Normal(1))]), classes)


def random_network(seed):
    """Blocks in a seeded order, since the predictor's fusions depend on what follows what."""

    def describe(net, x, classes):
        random = np.random.default_rng(seed)

        def pick(*options):
            return options[random.integers(len(options))]

        def activated(x):
            return getattr(net, pick(*ACTIVATIONS))(x)

        def conv(x, filters, **more):
            return net.conv(
                x, filters, pick(1, 3, 5), padding="same", bias=pick(True, False), **more
            )

        def gate(x):
            return activated(conv(net.global_avg_pool(x, keep_map=True), x.channels))

        blocks = (
            lambda x: activated(net.batch_norm(conv(x, pick(6, 16, 20), stride=pick(1, 2)))),
            lambda x: activated(conv(x, x.channels, groups=pick(2, x.channels))),
            lambda x: activated(x + conv(x, x.channels)),
            lambda x: net.relu(conv(x, x.channels) + x) - x,
            lambda x: pick(x * gate(x), gate(x) * x, x + gate(x), gate(x) - x),
            lambda x: conv(x, x.channels) + gate(x),
            lambda x: conv(x, 1) * x,
            lambda x: x + conv(x, 1),
            lambda x: activated(net.concat([conv(x, 4), conv(x, 6), *pick([], [x])])),
            lambda x: net.channel_shuffle(net.concat(net.split(x, 2)[::-1]), 2),
            lambda x: pick(net.max_pool, net.avg_pool)(x, 3, stride=pick(1, 2), padding=1),
            lambda x: activated(net.batch_norm(x)) * 0.5 + 1,
            lambda x: conv(x, 8) * net.parameter((8, 1, 1), init=Normal(1)),
            lambda x: conv(x, 8) + net.parameter((8, 1, 1), init=Normal(1)),
        )
        x = conv(x, 16)
        for _ in range(6):
            x = pick(*blocks)(x)
        x = net.linear(pick(net.flatten, net.global_avg_pool)(x), 10)
        return net.linear(pick(activated(x), activated(x * 0.5), x + net.linear(x, 10)), classes)

    return describe


def lively_weights(graph, seed=0):
    """First weights, with no bias left at 0 and no scale at 1, where a mistake would hide."""
    random = np.random.default_rng(seed)
    weights = initial_weights(graph, seed, random.integers(256, size=(8, *graph.input), dtype="u1"))
    for name, value in weights.items():
        if value.ndim == 1:
            weights[name] = value + random.uniform(-0.3, 0.3, value.shape).astype("f4")
    return weights


def save(
    folder,
    graph,
    weights,
    classes,
    *,
    fit="stretch",
    resample="bicubic",
    temperature=1.3,
    factory=None,
    **more,
):
    folder.mkdir(parents=True)
    save_inference(graph.tempered(temperature), weights, folder, factory=factory)
    write_model(
        folder,
        graph=graph,
        weights=weights,
        classes=classes,
        preprocessing=Preprocessing(graph.input, fit, resample),
        temperature=temperature,
        data=DataRecord(),
        provenance={},
        **more,
    )
    return folder


def untrained(folder, describe=small, input=(3, 16, 16), classes=("a", "b", "c"), **more):
    mean, deviation = (0.4, 0.5, 0.6)[: input[0]], (0.3, 0.25, 0.2)[: input[0]]
    graph = build_graph(describe, input, len(classes)).normalized(mean, deviation)
    return save(folder, graph, lively_weights(graph), classes, **more)


def layers_after(graph, name):
    """The layers that follow a feature map, as a graph whose input is that feature map."""
    tail = Graph(graph.input, tuple(redirected(graph.nodes, name, IMAGES))).up_to(graph.output)
    kept = {node.name for node in tail.nodes}
    bypassed = any(IMAGES in node.inputs for node in graph.nodes if node.name in kept)
    if bypassed or len(graph.shapes[name]) != 3:
        raise ShapeError(f"'{name}' is not a feature map through which every path passes.")
    return Graph(graph.shapes[name], tail.nodes)
