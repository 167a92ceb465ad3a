"""What the `paddlepaddle-gpu` wheel can show with no card."""

import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from inference.networks import every_op

from paddlecnn.backend.distributed.process_group import ProcessGroup
from paddlecnn.backend.inference.saving import save_inference
from paddlecnn.backend.lowering.choice import _set_up_cudnn, make_lowering
from paddlecnn.backend.objective import SGD, Adam, Muon, Objective
from paddlecnn.backend.runtime.replicas import Division, Replica
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.runtime.versions import PADDLE_3, static_mode
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.rewrites import fold_batch_norms
from paddlecnn.registry.models import load_model

pytestmark = pytest.mark.skipif(
    PADDLE_3 or not paddle.is_compiled_with_cuda(), reason="needs the paddlepaddle-gpu 2.6 wheel"
)

BUILT_INS = metadata.distribution("paddlecnn").entry_points.select(group="paddlecnn.models").names
# The input whose type picks the kernel, where that is not simply the first.
DECIDING = ("X", "x", "Input", "Param", "Out@GRAD")


@pytest.fixture(scope="module")
def kernels():
    registered = paddle.base.core._get_registered_phi_kernels("all")
    return {
        name: {key.split()[-1].strip(")") for key in keys if key.startswith("(GPU")}
        for name, keys in registered.items()
    }


def missing_kernels(program, kernels):
    block, missing = program.global_block(), set()
    for op in (op for op in block.ops if op.type not in ("feed", "fetch")):
        inputs = [name for slot in DECIDING if slot in op.input_names for name in op.input(slot)]
        variable = block.var((inputs or op.input_arg_names or op.output_arg_names)[0])
        dtype = paddle.base.data_feeder.convert_dtype(variable.dtype)
        if dtype not in kernels.get(paddle.base.core._get_phi_kernel_name(op.type), ()):
            missing.add((op.type, dtype))
    return missing


def programs(graph, weights, lowering):
    """For training on two ranks with every rule, and for evaluation."""
    banks = [name for name, value in weights.items() if value.ndim > 1]
    rules = {banks[0]: SGD(0.1, 0.9), banks[1]: Muon(0.1, 0.6, 1.0)}
    pair = ProcessGroup()
    pair.size = 2
    train_step = TrainStep(graph, {}, Objective(Adam(0.1), rules), 8, lowering=lowering, group=pair)
    train_step._session.on_gpu = True
    with train_step._session.building() as program:
        train_step._build(8, "uint8", Replica(train_step._session, Division(4)))
    yield program
    evaluating = make_lowering(
        fold_batch_norms(graph, weights)[0], "cpu", lowering, training=False, batch_size=4
    )
    with evaluating.session.building() as program:
        images = paddle.static.data("images", [4, *graph.input], "uint8")
        evaluating.lower(images, {}, Replica(evaluating.session, Division(4)))
    yield program


@pytest.mark.parametrize("name", [*sorted(BUILT_INS), "every op"])
def test_every_op_has_a_gpu_kernel_for_its_type(name, kernels, tmp_path):
    if name == "every op":
        graph = build_graph(every_op, (3, 9, 11), 10)
    else:
        model = load_model(name)
        side = 67 if name == "alexnet" else min(32, *model.info.input[1:])
        graph = model.build((3, side, side), 10)
    graph = graph.normalized((0.4, 0.5, 0.6), (0.3, 0.2, 0.25))
    weights = {name: np.ones(p.shape, np.float32) for name, p in graph.parameters.items()}
    for lowering in ("mixed", "plain"):
        for program in programs(graph, weights, lowering):
            assert missing_kernels(program, kernels) == set()
            halves = [v for v in program.list_vars() if v.dtype == paddle.float16]
            assert bool(halves) == (lowering == "mixed")
    save_inference(graph, weights, tmp_path)
    with static_mode():
        saved = paddle.static.deserialize_program((tmp_path / "inference.pdmodel").read_bytes())
    assert missing_kernels(saved, kernels) == set()


def test_the_check_notices_a_missing_kernel(kernels):
    with Session().building() as program:
        x = paddle.static.data("x", [2, 2], "float16")
        x.block.append_op(type="cholesky", inputs={"X": x}, outputs={"Out": x})
    assert missing_kernels(program, kernels) == {("cholesky", "float16")}


def test_each_lowering_sets_cudnn_up():
    names = ["FLAGS_cudnn_exhaustive_search", "FLAGS_cudnn_batchnorm_spatial_persistent"]
    for lowering, expected in [("mixed", [1, 1]), ("tuned", [1, 0]), ("plain", [0, 0])]:
        _set_up_cudnn(lowering)
        assert [paddle.get_flags(name)[name] for name in names] == expected


def test_paddle_finds_the_libraries_of_the_gpu_extra():
    try:
        metadata.version("nvidia-cudnn-cu11")
    except metadata.PackageNotFoundError:
        pytest.skip("needs the [gpu] extra")
    script = """
from paddlecnn.backend.runtime import cuda_libraries
cuda_libraries.expose()  # With a driver, Paddle's start-up does this itself.
from paddlecnn.backend.runtime.startup import paddle
import ctypes
cublas, cudnn = ctypes.CDLL("libcublas.so"), ctypes.CDLL("libcudnn.so")
assert cublas.cublasCreate_v2 and cudnn.cudnnCnnTrainVersionCheck() == 0
print(paddle.device.get_cudnn_version(), paddle.base.core.nccl_version())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["8906", "21903"], result.stderr
