import msgspec
import numpy as np
import pytest

from paddlecnn.backend.lowering.plain import PlainLowering
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.graph import ops
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.graph import Graph
from paddlecnn.graph.rewrites import fold_batch_norms, pool_first
from paddlecnn.graph.weights import initial_weights
from paddlecnn.plugin import Identity, Normal, PaddleCNNError, Whitening


def graph_of(body, input=(3, 8, 8)):
    return build_graph(lambda n, x, classes: n.linear(n.flatten(body(n, x)), classes), input, 2)


def blocks(net, x):
    with net.scope("stem"):
        x = net.max_pool(net.relu(net.batch_norm(net.conv(x, 4, 3, padding="same"))), 2)
    shared = net.conv(x, 4, 1, bias=False, name="shared")
    y = net.batch_norm(net.conv(net.batch_norm(shared) + shared, 4, 1, bias=False))
    return net.max_pool(net.gelu(y * y), 2)


def run_as_written(graph, weights, images):
    lowering = PlainLowering(graph, Session())
    lowering.write(weights)
    with lowering.session.building() as program:
        output = lowering.run(paddle.static.data("x", images.shape, "float32"))[graph.output]
    return lowering.session.run(program, {"x": images}, [output])[0]


def test_a_graph_survives_json():
    graph = graph_of(blocks).normalized([0.5] * 3, [0.25] * 3).tempered(2)
    again = msgspec.json.decode(msgspec.json.encode(graph), type=Graph)
    assert again == graph
    assert again.parameters["stem.conv1.weight"].shape == (4, 3, 3, 3)


def test_rewrites_keep_the_function():
    graph, random = graph_of(blocks), np.random.default_rng(0)
    weights = {
        name: value + random.uniform(0, 0.5, value.shape).astype(np.float32) * (value.ndim == 1)
        for name, value in initial_weights(graph, 0).items()
    }
    images = random.random((3, 3, 8, 8), np.float32)
    folded, folded_weights = fold_batch_norms(graph, weights)
    rewritten = pool_first(folded)
    kinds = [type(node.op) for node in rewritten.nodes]
    assert kinds[:3] == [ops.Conv, ops.Pool, ops.Activation]
    assert kinds.count(ops.BatchNorm) == 1
    expected = run_as_written(graph, weights, images)
    np.testing.assert_allclose(run_as_written(rewritten, folded_weights, images), expected, 1e-4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda n, x: n.conv(n.conv(x, 4, 5), 4, 7), "'conv2'.*7x7 window.*--input 3x11x11"),
        (lambda n, x: n.linear(x, 4), "'linear1'.*net.flatten"),
        (lambda n, x: x + n.conv(x, 3, 3), "cannot add 3x8x8 and 3x6x6"),
        (lambda n, x: n.conv(x, 4, 3, groups=2), "2 groups must divide"),
        (lambda n, x: n.conv(x, 0, 3), "'conv1' has a bad argument"),
        (lambda n, x: n.conv(n.conv(x, 4, 1, name="a"), 4, 1, name="a"), "Two layers"),
    ],
)
def test_a_mistake_names_its_layer(body, message):
    with pytest.raises(PaddleCNNError, match=message):
        graph_of(body)


def test_whitening_decorrelates_the_patches():
    random = np.random.default_rng(0)
    brightness = random.integers(0, 128, (200, 1, 1, 1))
    images = (brightness + random.integers(0, 128, (200, 3, 8, 8))).astype(np.uint8)
    graph = graph_of(lambda n, x: n.conv(x, 24, 2, init=Whitening())).normalized([0.5], [0.2])
    weights = initial_weights(graph, 0, images)
    whitening = graph.up_to("conv1")
    own = {name: weights[name] for name in whitening.parameters}
    maps = run_as_written(whitening, own, images.astype(np.float32) / 255)
    values = maps.transpose(1, 0, 2, 3).reshape(24, -1)
    np.testing.assert_allclose(values[:12] @ values[:12].T / values.shape[1], np.eye(12), atol=0.01)
    np.testing.assert_allclose(values[12:], -values[:12], atol=1e-5)


def test_first_weights_have_the_stated_shape_and_spread():
    def body(net, x):
        x = net.conv(net.conv(x, 64, 3), 80, 3, init=Identity())
        return net.conv(x, 64, 3, init=Normal(0.1, truncated=True))

    weights = initial_weights(graph_of(body), 0)
    assert weights["conv1.weight"].std() == pytest.approx(np.sqrt(2 / 27), rel=0.05)
    np.testing.assert_array_equal(weights["conv2.weight"][:64, :, 1, 1], np.eye(64))
    assert np.count_nonzero(weights["conv2.weight"][:64]) == 64
    assert 0.19 < np.abs(weights["conv3.weight"]).max() <= 0.2
    assert not np.array_equal(
        weights["conv1.weight"], initial_weights(graph_of(body), 1)["conv1.weight"]
    )
