"""Products in bfloat16 agree with float32 as far as their rounding allows."""

import numpy as np
import pytest
from backend.test_tuned_lowering import ROUNDS, random_graph
from inference.networks import lively_weights

from paddlecnn.backend import verify
from paddlecnn.backend.cpu import conv, lowering, micro_batches
from paddlecnn.backend.cpu.ops import normalization
from paddlecnn.backend.cpu.plan import program
from paddlecnn.backend.objective import SGD, Adam, Objective
from paddlecnn.backend.runtime import onednn, settings
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.graph import ops
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.weights import initial_weights

needs_bfloat16 = pytest.mark.skipif(not onednn.BFLOAT16, reason="needs bfloat16 instructions")
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 3, 8, 8), np.uint8)
LABELS = np.arange(12) % 4


def network(net, x, classes):
    x = net.gelu(net.conv(x - 0.5, 16, 3, padding=1))
    y = net.layer_norm(net.conv(x, 16, 5, padding=2, groups=16))
    x = x + net.conv(net.silu(net.conv(y, 32, 1)), 16, 1)
    x = net.tanh(net.batch_norm(net.conv(x, 16, 3, padding=1, bias=False)))
    x = net.hard_swish(net.conv(x, 8, 3, stride=2, padding=1))
    return net.linear(net.flatten(x), classes)


GRAPH = build_graph(network, (3, 8, 8), 4)


@pytest.fixture
def every_product_in_half(monkeypatch):
    def choose(op, input, output, pool, images, training, half):
        if op.groups > 1:
            return conv.WholeDepthwise(op, input, output)
        if op.kernel == (3, 3) and input == output:
            return conv.Winograd(op, input, output, (2, 2), half=half)
        return conv.Patches(op, input, output, half=half)

    monkeypatch.setattr(lowering, "choose_method", choose)
    monkeypatch.setattr(micro_batches, "LEAST_WORK", 1)
    monkeypatch.setattr(micro_batches, "CACHED_VALUES", 6000)
    monkeypatch.setattr(conv.tiled, "KEPT_VALUES", 1000)
    monkeypatch.setattr(normalization, "KEPT_VALUES", 1000)
    monkeypatch.setattr(settings.current, "threads", 2)


@needs_bfloat16
def test_a_step_differs_from_float32_by_rounding_alone(every_product_in_half):
    weights = initial_weights(GRAPH, 0)
    half, plain = (
        verify.one_step(GRAPH, weights, IMAGES, LABELS, n) for n in ("bfloat16", "plain")
    )
    assert 1e-3 < max(verify.relative_errors(GRAPH, half, plain).values()) < 0.03


@needs_bfloat16
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 3), (3, 2)])
def test_a_max_pool_sends_each_gradient_to_one_winner(kernel, stride, every_product_in_half):
    """Small whole numbers are exact in bfloat16, and they often tie."""

    def pooling(net, x, classes):
        x = net.max_pool(net.conv(x, 4, 1, name="mix"), kernel, stride=stride)
        return net.linear(net.flatten(x), classes)

    graph, random = build_graph(pooling, (3, 8, 8), 4), np.random.default_rng(0)
    weights = initial_weights(graph, 0)
    weights["mix.weight"] = random.integers(-2, 3, (4, 3, 1, 1)).astype(np.float32)
    images = np.where(IMAGES > 127, 255, 0).astype(np.uint8)
    # The plain lowering gives a tie to another of the winners.
    half, full = (verify.one_step(graph, weights, images, LABELS, n) for n in ("bfloat16", "tuned"))
    assert 1e-4 < max(verify.relative_errors(graph, half, full).values()) < 0.01


@needs_bfloat16
def test_training_follows_float32(every_product_in_half):
    def losses(name):
        train_step = TrainStep(
            GRAPH, initial_weights(GRAPH, 0), Objective(Adam(0.001)), 12, lowering=name
        )
        for step in range(10):
            train_step.step(IMAGES, LABELS, step)
            yield train_step.take_totals().loss

    half, full = list(losses("bfloat16")), list(losses("tuned"))
    assert full[-1] < full[0] / 2
    np.testing.assert_allclose(half, full, rtol=0.03)


@needs_bfloat16
@pytest.mark.parametrize("seed", range(ROUNDS // 4))
def test_random_networks_in_short_excerpts(seed, monkeypatch, every_product_in_half):
    """A result of oneDNN's must also be readable by any kernel in the program's next part."""
    monkeypatch.setattr(program, "EXCERPT_STEPS", [3, 150][seed % 2])
    monkeypatch.setattr(lowering, "choose_method", half_wherever_possible)
    graph = random_graph(seed)
    images = np.random.default_rng(seed).integers(0, 256, (6, *graph.input), np.uint8)
    trial = verify.Trial(graph, lively_weights(graph), Objective(SGD(0.1)), images)
    assert trial.fault("cpu", "bfloat16") is None


def half_wherever_possible(op, input, output, pool, images, training, half):
    if half and op.groups == 1:
        return conv.Patches(op, input, output, pool=pool, half=True)
    return conv.choose_method(op, input, output, pool, images, training)


@pytest.mark.parametrize("kernel", [2, 3, 5])
@pytest.mark.parametrize("side", [1, 2, 9])
def test_winograds_matrices_are_exact_in_bfloat16(kernel, side):
    for tile in range(1, conv.MOST_HALF_POINTS - kernel + 2):
        axis = conv.transforms.along_axis(tile, kernel, 1, side, kernel // 2)
        for matrix in axis.inputs, axis.outputs, axis.filters * axis.denominator:
            assert not (np.kron(matrix, matrix).astype("f4").view("u4") & 0xFFFF).any()


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize(("width", "half"), [(16, False), (256, True)])
def test_only_wide_products_are_in_half(kernel, width, half):
    op, shape = ops.Conv((kernel, kernel), (1, 1), (kernel // 2,) * 2, width), (width, 16, 16)
    assert conv.choose_method(op, shape, shape, (1, 1), 64, True, half=True).half == half
    assert not conv.choose_method(op, shape, shape, (1, 1), 64, True).half


@pytest.mark.parametrize(("images", "half"), [(2, False), (512, True)])
def test_a_small_layer_does_not_repay_starting_its_ops_in_half(images, half):
    op, shape = ops.Conv((3, 3), (1, 1), (1, 1), 64), (64, 8, 8)
    assert conv.choose_method(op, shape, shape, (1, 1), images, True, half=True).half == half


def test_without_the_instructions_float32_runs_and_says_so(monkeypatch):
    monkeypatch.setattr(onednn, "BFLOAT16", False)
    notes = []
    assert verify.trusted_cpu_lowering(GRAPH, "bfloat16", notes.append) == "tuned"
    assert "Using float32" in notes[0]


@pytest.mark.skipif(not onednn.AVAILABLE, reason="needs Paddle 3 with oneDNN")
def test_an_op_moves_to_onednn():
    with Session().building():
        x = paddle.static.data("x", [2, 3], "float32")
        moved = onednn.moved(paddle.cast(x, "bfloat16"))
        assert moved.get_defining_op().name() == "onednn_op.cast"
        assert (moved.shape, moved.dtype) == ([2, 3], paddle.bfloat16)
