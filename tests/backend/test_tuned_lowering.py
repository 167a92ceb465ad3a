"""The tuned lowering computes what the plain one does: outputs, gradients and statistics."""

import os

import numpy as np
import pytest

from paddlecnn.backend.cpu import conv, lowering, micro_batches
from paddlecnn.backend.cpu.ops import normalization
from paddlecnn.backend.cpu.ops.expansion import ExpansionNormalizer
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.objective import SGD, Objective
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.backend.verify import one_step, relative_errors
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.weights import initial_weights
from paddlecnn.plugin import Normal

TOLERANCE = 1e-4
ROUNDS = int(os.environ.get("PADDLECNN_FUZZ", 24))
ACTIVATIONS = ["relu", "relu6", "gelu", "silu", "sigmoid", "tanh", "hard_swish", "hard_sigmoid"]


@pytest.fixture(autouse=True)
def micro_batches_for_tiny_batches(monkeypatch):
    monkeypatch.setattr(micro_batches, "LEAST_WORK", 1)
    monkeypatch.setattr(micro_batches, "CACHED_VALUES", 3000)
    monkeypatch.setattr(conv.tiled, "KEPT_VALUES", 1000)
    monkeypatch.setattr(normalization, "KEPT_VALUES", 1000)
    monkeypatch.setattr(settings.current, "threads", 2)


def graph_of(body, input=(3, 9, 11)):
    def describe(net, images, classes):
        return net.linear(net.flatten(body(net, images)), classes)

    return build_graph(describe, input, 4)


def disagreement(graph, seed=0, batch=4):
    """The relative L2 error of the tuned lowering against the plain one, on random images."""
    random = np.random.default_rng(seed)
    images = random.integers(0, 256, (batch, *graph.input), np.uint8)
    labels = random.integers(0, graph.shapes[graph.output][0], batch)
    weights = initial_weights(graph, seed, images)
    for name, parameter in graph.parameters.items():
        if len(parameter.shape) == 1:  # Biases of 0 and scales of 1 would hide mistakes.
            weights[name] += random.uniform(-0.2, 0.2, parameter.shape).astype(np.float32)
    plain, tuned = (one_step(graph, weights, images, labels, name) for name in ("plain", "tuned"))
    return relative_errors(graph, tuned, plain)


def assert_agrees(graph, seed=0, batch=5):
    errors = disagreement(graph, seed, batch)
    assert {name for name, p in graph.parameters.items() if p.trainable} < errors.keys()
    assert {name: error for name, error in errors.items() if not error < TOLERANCE} == {}


def residual(net, x, random):
    y = net.gelu(net.batch_norm(net.conv(x, x.channels, 3, padding=1, bias=False)))
    return x + net.batch_norm(net.conv(y, x.channels, 3, padding=1))


def depthwise(net, x, random):
    kernel, stride, times = random.choice([3, 5]), random.integers(1, 3), random.integers(1, 3)
    filters = int(x.channels * times)
    return net.conv(x, filters, int(kernel), stride=int(stride), padding="same", groups=x.channels)


def squeeze_excite(net, x, random):
    squeezed = net.silu(net.conv(net.global_avg_pool(x, keep_map=True), 3, 1))
    return x * net.sigmoid(net.conv(squeezed, x.channels, 1))


def concat(net, x, random):
    return net.concat([x, net.conv(net.tanh(x), 5, 3, padding=1), net.conv(x, 2, 1)])


def shuffle(net, x, random):
    left, right = net.split(net.conv(x, 12, 1), [4, 8])
    return net.channel_shuffle(net.concat([net.conv(right, 4, 3, padding=1, groups=2), left]), 2)


def odd_conv(net, x, random):
    kernel = tuple(random.integers(1, 6, 2).tolist())
    padding = tuple(int(random.integers(k // 2, k + 1)) for k in kernel)
    stride = tuple(random.choice([1, 1, 2, 3], 2).tolist())
    y = net.conv(x, int(random.integers(3, 40)), kernel, stride=stride, padding=padding)
    return getattr(net, random.choice(ACTIVATIONS))(y * 2)


def pool(net, x, random):
    kernel, stride = random.integers(2, 4, 2).tolist()
    function = net.max_pool if random.random() < 0.6 else net.avg_pool
    return function(net.relu(net.conv(x, 8, 3, padding=1)), kernel, stride=stride, padding=1)


def arithmetic(net, x, random):
    height = x.shape[1]
    gain = net.parameter((x.channels, 1, 1), init=Normal(1.0))
    rows = net.parameter((1, height, 1), init=Normal(1.0))
    gate = net.sigmoid(net.conv(x, 1, 1)) + 0.5
    return net.dropout((x * gain - rows) / gate + x * x * 0.1, 0.25)


def convnext(net, x, random):
    x = net.conv(x, 12, 1)
    y = net.conv(x, 12, 7, padding="same", groups=12)
    y = net.layer_norm(y, affine=bool(random.integers(3)))
    return x + net.layer_scale(net.conv(net.gelu(net.conv(y, 20, 1)), 12, 1))


BLOCKS = [
    residual,
    depthwise,
    squeeze_excite,
    concat,
    shuffle,
    odd_conv,
    pool,
    arithmetic,
    convnext,
]


def random_graph(seed):
    def body(net, x):
        random = np.random.default_rng(seed)
        x = net.conv(x, int(random.choice([4, 7, 24])), 3, padding=1)
        for block in [BLOCKS[seed % len(BLOCKS)], *random.choice(BLOCKS, 2)]:
            x = block(net, x, random)
        return x

    sides = np.random.default_rng([seed, 1]).integers(3, 16, 2).tolist()
    return graph_of(body, (seed % 2 * 2 + 1, *sides))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_networks(seed, monkeypatch):
    monkeypatch.setattr(settings.current, "threads", seed % 3 + 1)
    assert_agrees(random_graph(seed), seed, batch=[7, 4, 13, 5, 8][seed % 5])


@pytest.mark.parametrize("seed", range(len(BLOCKS)))
def test_random_networks_outside_training(seed):
    graph, random = random_graph(seed), np.random.default_rng(seed)
    weights = initial_weights(graph, seed)
    for name, value in weights.items():
        if value.ndim == 1:
            weights[name] = value + random.uniform(0, 0.5, value.shape).astype(np.float32)
    images = random.integers(0, 256, (7, *graph.input), np.uint8)
    tuned, plain = (Forward(graph, weights, lowering=name)(images) for name in ("tuned", "plain"))
    assert np.linalg.norm(tuned - plain) < TOLERANCE * np.linalg.norm(plain)


@pytest.mark.parametrize(
    ("sides", "kernel", "padding", "tile"),
    [
        ((8, 8), 3, 1, (4, 4)),
        ((13, 7), 3, 0, (6, 5)),
        ((11, 10), 5, 2, (4, 4)),
        ((5, 4), 3, 1, (2, 4)),
        ((6, 9), (4, 1), 0, (3, 2)),
        ((2, 2), 3, 1, (2, 2)),
        ((1, 3), 5, 2, (1, 3)),
        ((2, 6), 3, 2, (4, 3)),
    ],
)
def test_every_size_of_winograd_tile(sides, kernel, padding, tile, monkeypatch):
    def choose(op, input, output, *_):
        if op.kernel == (1, 1):
            return conv.Patches(op, input, output)
        return conv.Winograd(op, input, output, tile)

    monkeypatch.setattr(lowering, "choose_method", choose)
    graph = graph_of(lambda n, x: n.conv(n.conv(x, 6, 1), 5, kernel, padding=padding), (3, *sides))
    assert_agrees(graph)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_every_method_and_tile_before_a_pool(seed, monkeypatch):
    """Tiles that fit the pool or not, that overhang the map or not, with and without a stride."""
    random = np.random.default_rng(seed)
    method, groups = [("Patches", 1), ("Winograd", 1), ("Depthwise", 6), ("Grouped", 2)][seed % 4]
    kernel, stride, window, tile = (
        tuple(random.integers(low, high, 2).tolist())
        for low, high in [(2, 6), (1, 3), (1, 4), (1, 5)]
    )

    def choose(op, input, output, pool, *_):
        if op.kernel == (1, 1) or method == "Patches":
            return conv.Patches(op, input, output, pool=pool)
        return getattr(conv, method)(op, input, output, tile, pool=pool)

    def body(net, x):
        x = net.conv(net.conv(x, 6, 1), 6, kernel, stride=stride, padding=1, groups=groups)
        x = (net.avg_pool if seed % 3 == 0 else net.max_pool)(x, window)
        return net.batch_norm(net.conv(x, 5, 1)) / (net.conv(x, 5, 1) * 0.1 + 2)

    monkeypatch.setattr(lowering, "choose_method", choose)
    assert_agrees(graph_of(body, (3, *random.integers(9, 17, 2).tolist())), seed, batch=8)


@pytest.mark.parametrize(
    ("channels", "batch", "copy"), [(1, 10, "_columns"), (3, 3, "_rows_by_axes"), (16, 3, "_rows")]
)
@pytest.mark.parametrize(
    "window",
    [{"kernel": 7, "stride": 2, "padding": 3}, {"kernel": (3, 4), "stride": (1, 2), "padding": 0}],
)
def test_every_way_to_copy_windows(channels, batch, copy, window, monkeypatch):
    def body(net, x):
        return net.max_pool(net.conv(net.conv(x, channels, 1), 4, **window), 2)

    def choose(op, input, output, pool, *_):
        return conv.Patches(op, input, output, pool=pool)

    calls, method = [], getattr(conv.Patches, copy)
    monkeypatch.setattr(conv.Patches, copy, lambda *given: calls.append(1) or method(*given))
    monkeypatch.setattr(lowering, "choose_method", choose)
    monkeypatch.setattr(micro_batches, "CACHED_VALUES", 100_000)
    assert_agrees(graph_of(body), batch=batch)
    assert calls


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_depthwise_on_whole_feature_maps(seed, monkeypatch):
    random = np.random.default_rng(seed)
    kernel, stride = (tuple(random.integers(1, high, 2).tolist()) for high in (10, 4))
    padding = tuple(int(random.integers(side + 1)) for side in kernel)
    sides = [
        max(k - 2 * p, 1) + int(random.integers(20)) for k, p in zip(kernel, padding, strict=True)
    ]

    def choose(op, input, output, *_):
        return (conv.Patches if op.groups == 1 else conv.WholeDepthwise)(op, input, output)

    def body(net, x):
        return net.conv(net.conv(x, 3, 1), 3, kernel, stride=stride, padding=padding, groups=3)

    monkeypatch.setattr(lowering, "choose_method", choose)
    assert_agrees(graph_of(body, (3, *sides)), seed)


@pytest.mark.parametrize(
    ("threads", "offset", "frozen"), [(1, 0, False), (2, 9, False), (3, 0, True)]
)
def test_a_batch_norm_folded_into_an_expansion(threads, offset, frozen, monkeypatch):
    def body(net, x):
        x = net.conv(x, 4, 3, padding=1, trainable=not frozen) + offset
        wide = net.batch_norm(net.conv(x, 24, 1, bias=False, trainable=not frozen))
        return x + net.batch_norm(net.conv(net.silu(wide), 4, 1, bias=False))

    folded, combine = set(), ExpansionNormalizer.combine
    monkeypatch.setattr(
        ExpansionNormalizer, "combine", lambda n, name: folded.add(name) or combine(n, name)
    )
    monkeypatch.setattr(settings.current, "threads", threads)
    assert_agrees(graph_of(body), batch=7)
    assert folded == {"batch_norm1"}


def test_batch_norm_on_values_far_from_zero():
    """The reference has no offset, since Paddle's own batch norm loses digits to one."""
    images = np.random.default_rng(0).integers(0, 256, (5, 3, 9, 11), np.uint8)
    graph = graph_of(lambda net, x: net.batch_norm(net.conv(x, 4, 1)))
    weights, labels = initial_weights(graph, 0), np.arange(5) % 4
    plain = one_step(graph, weights, images, labels, "plain")
    far = one_step(graph, weights | {"conv1.bias": np.full(4, 30, "f4")}, images, labels, "tuned")
    del plain["batch_norm1.running_mean"]
    assert max(relative_errors(graph, far, plain).values()) < TOLERANCE


@pytest.mark.parametrize("threads", [2, 3, 11])
def test_training_does_not_depend_on_the_replicas(threads, monkeypatch):
    graph, random = random_graph(0), np.random.default_rng(0)
    batches = [random.integers(0, 256, (size, *graph.input), np.uint8) for size in (9, 9, 4, 9)]

    def trained(lowering):
        train_step = TrainStep(
            graph, initial_weights(graph, 0), Objective(SGD(0.003, 0.9)), 9, lowering=lowering
        )
        for step, images in enumerate(batches):
            train_step.step(images, np.arange(len(images)) % 4, step)
        return train_step.weights(), train_step.take_totals()

    monkeypatch.setattr(settings.current, "threads", threads)
    (tuned, totals), (plain, plain_totals) = trained("tuned"), trained("plain")
    assert max(relative_errors(graph, tuned, plain).values()) < TOLERANCE
    assert totals == pytest.approx(plain_totals, rel=TOLERANCE)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_on_both_sides_of_their_bends(name):
    assert_agrees(
        graph_of(lambda net, x: getattr(net, name)(net.batch_norm(net.conv(x, 4, 1)) * 4))
    )


def test_dense_layers_with_batch_norm_and_dropout():
    def body(net, x):
        x = net.batch_norm(net.linear(net.flatten(x), 9), trainable="bias")
        return net.dropout(net.tanh(x), 0.5) * net.parameter((9,), init=Normal(1.0))

    assert_agrees(graph_of(body))


@pytest.mark.parametrize("trainable", [True, "bias", False])
def test_layer_norm_and_layer_scale_on_vectors(trainable):
    def body(net, x):
        return net.layer_scale(net.layer_norm(net.linear(net.flatten(x), 9), trainable=trainable))

    assert_agrees(graph_of(body))


def test_a_pool_over_the_whole_map_after_an_average_pool():
    assert_agrees(graph_of(lambda n, x: n.max_pool(n.avg_pool(n.conv(x, 4, 2), 2), (4, 5))))


@pytest.mark.parametrize(
    ("sides", "body"),
    [
        ((6, 6), lambda net, x: net.max_pool(net.conv(x, 8, 1), 3, stride=2)),
        ((6, 6), lambda net, x: net.conv(net.conv(x, 8, 1), 8, 3, stride=2)),
        ((6, 1), lambda net, x: net.max_pool(net.conv(x, 1, 1), (3, 1), stride=2)),
    ],
)
def test_overlapping_windows_with_as_many_taps_as_the_map_has_pixels(sides, body):
    assert_agrees(graph_of(body, (3, *sides)), batch=2)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_tiny_maps_whose_tensors_are_often_the_same_size(seed, monkeypatch):
    def body(net, x):
        random = np.random.default_rng(seed)
        x = net.conv(x, int(random.choice([1, 2, 4])), 1)
        for _ in range(3):
            kernel, stride = (tuple(random.integers(1, 4, 2).tolist()) for _ in range(2))
            window = {"stride": stride, "padding": tuple(side // 2 for side in kernel)}
            if (kind := random.integers(4)) < 2:
                x = net.conv(x, x.channels, kernel, groups=[1, x.channels][kind], **window)
            else:
                x = (net.max_pool, net.avg_pool)[kind - 2](net.tanh(x), kernel, **window)
        return x

    monkeypatch.setattr(settings.current, "threads", seed % 2 + 1)
    sides = np.random.default_rng([seed, 1]).integers(1, 8, 2).tolist()
    assert_agrees(graph_of(body, (3, *sides)), seed, batch=seed % 3 + 1)


def test_a_tie_in_a_pool_sends_its_gradient_once():
    graph = graph_of(lambda net, x: net.max_pool(net.conv(x, 4, 3), 3, stride=2))
    flat = np.full((4, *graph.input), 200, np.uint8)
    weights, labels = initial_weights(graph, 0), np.arange(4) % 3
    tuned, plain = (one_step(graph, weights, flat, labels, name) for name in ("tuned", "plain"))
    assert max(relative_errors(graph, tuned, plain).values()) < TOLERANCE


def test_the_comparison_notices_a_wrong_gradient(monkeypatch):
    from paddlecnn.backend.cpu.ops.activations import SLOPES

    monkeypatch.setitem(SLOPES, "tanh", SLOPES["sigmoid"])
    errors = disagreement(graph_of(lambda net, x: net.tanh(net.conv(x, 4, 3))))
    assert errors["conv1.weight"] > 100 * TOLERANCE


def test_methods_follow_a_layers_shape():
    def method(channels, side, kernel, **options):
        graph = graph_of(
            lambda n, x: n.conv(n.conv(x, channels, 1), 64, kernel, **options), (3, side, side)
        )
        node = graph.nodes[1]
        shapes = *graph.input_shapes(node), graph.shapes[node.name]
        return conv.choose_method(node.op, *shapes, (1, 1), images=128, training=True)

    assert isinstance(method(64, 32, 3, padding=1), conv.Winograd)
    assert isinstance(method(3, 32, 3, padding=1), conv.Patches)
    assert isinstance(method(64, 32, 1, stride=2), conv.Patches)
    assert isinstance(method(64, 32, 3, groups=64), conv.Depthwise)
    assert isinstance(method(64, 14, 7, groups=64, padding=3), conv.WholeDepthwise)
    assert isinstance(method(64, 32, 3, groups=4), conv.Grouped)
    assert method(512, 2, 3, padding=1).points == 9
