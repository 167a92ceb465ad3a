"""Fine-tuning: frozen layers, and graphs that start from a cached feature map."""

import numpy as np
import pytest
from inference.networks import layers_after, lively_weights

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.objective import SGD, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.ops import ShapeError
from paddlecnn.graph.rewrites import freeze


def network(net, x, classes):
    x = net.relu(net.batch_norm(net.conv(x, 6, 3, padding=1, bias=False)))
    x = x + net.layer_scale(net.conv(x, 6, 1))
    y = net.batch_norm(net.conv(x, 6, 3, padding=1))
    pooled = [net.global_avg_pool(x), net.flatten(net.avg_pool(net.tanh(y), 3))]
    return net.linear(net.concat(pooled), classes)


GRAPH = build_graph(network, (3, 6, 6), 4)
WEIGHTS = lively_weights(GRAPH)
IMAGES = np.random.default_rng(0).integers(0, 256, (8, 3, 6, 6), np.uint8)
BODY = [node.name for node in GRAPH.up_to("add1").nodes]


def trained(graph, images, lowering):
    weights = {name: WEIGHTS[name] for name in graph.parameters}
    train_step = TrainStep(graph, weights, Objective(SGD(0.1)), 8, lowering=lowering)
    for step in range(2):
        train_step.step(images, np.arange(8) % 4, step)
    return train_step


@pytest.mark.parametrize("lowering", ["tuned", "plain"])
@pytest.mark.parametrize("more", [[], ["batch_norm2"]])
def test_frozen_layers_train_like_their_cached_output(lowering, more):
    graph = freeze(GRAPH, BODY + more)
    whole = trained(graph, IMAGES, lowering)
    body = graph.up_to("add1")
    cached = Forward(body, {name: WEIGHTS[name] for name in body.parameters})(IMAGES)
    tail = trained(layers_after(graph, "add1"), cached, "plain").weights()

    assert not {"batch_norm1", "layer_scale1"} & {node.name for node in whole.graph.nodes}
    assert whole.weights().keys() == WEIGHTS.keys()
    for name, value in whole.weights().items():
        frozen = graph.parameters[name].node.name in BODY + more
        assert np.array_equal(value, WEIGHTS[name]) == frozen or name == "conv3.bias", name
        np.testing.assert_allclose(value, tail.get(name, WEIGHTS[name]), atol=1e-5)
    on_tuned = trained(layers_after(graph, "add1"), cached, "tuned").weights()
    np.testing.assert_allclose(on_tuned["conv3.weight"], tail["conv3.weight"], atol=1e-5)


def test_an_untrainable_batch_norm_still_learns_its_statistics():
    def describe(net, x, classes):
        x = net.batch_norm(net.conv(x, 6, 3, bias=False, trainable=False), trainable=False)
        return net.linear(net.global_avg_pool(x), classes)

    graph = build_graph(describe, (3, 6, 6), 4)
    train_step = TrainStep(graph, weights := lively_weights(graph), Objective(), 8)
    train_step.step(IMAGES, np.arange(8) % 4, 0)
    name = "batch_norm1.running_mean"
    assert not np.allclose(train_step.weights()[name], weights[name])


@pytest.mark.parametrize("name", ["conv2", "conv3", "concat1"])
def test_a_tail_must_start_where_every_path_passes(name):
    with pytest.raises(ShapeError, match="every path"):
        layers_after(GRAPH, name)
