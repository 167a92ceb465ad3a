"""Which saved programs may run. Paddle has ops that write files, open sockets or call Python."""

from pathlib import Path

import msgspec

from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.runtime.versions import PADDLE_3

MAX_PROGRAM_BYTES = 64 << 20

# Ops that only compute, under their names in both formats: those of the plain lowering, and those
# that an nn.Layer classifier is likely to use.
_LISTED = """
    feed fetch data p combine full full_int_array full_like fill_constant fill_any_like assign
    assign_value cast shape shape64 conv2d depthwise_conv2d conv2d_transpose pool2d matmul
    matmul_v2 linear_v2 bmm batch_norm batch_norm_ layer_norm group_norm instance_norm dropout
    relu relu6 leaky_relu prelu elu selu gelu silu swish mish sigmoid tanh softplus hardswish
    hard_swish hardsigmoid hard_sigmoid softmax clip scale add subtract multiply divide maximum
    minimum elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_max
    elementwise_min elementwise_pow pow exp log sqrt rsqrt square abs mean max sum reduce_mean
    reduce_max reduce_sum p_norm reshape reshape2 flatten flatten_contiguous_range transpose
    transpose2 squeeze squeeze2 unsqueeze unsqueeze2 concat stack split split_with_num slice
    strided_slice expand expand_v2 tile pad pad3d roll flip channel_shuffle pixel_shuffle add_n
    nearest_interp nearest_interp_v2 bilinear_interp bilinear_interp_v2
"""
ALLOWED_OPS = frozenset(_LISTED.split())


class _Op(msgspec.Struct):
    kind: str = msgspec.field(name="#")
    regions: "list[_Region]" = []


class _Block(msgspec.Struct):
    ops: list[_Op]


class _Region(msgspec.Struct):
    blocks: list[_Block]


class _Module(msgspec.Struct):
    regions: list[_Region]


class _File(msgspec.Struct):
    program: _Module


def readable(program: Path) -> bool:
    """Paddle 2 would crash on the JSON format of Paddle 3."""
    return PADDLE_3 or program.suffix == ".pdmodel"


def unlisted_ops(program: Path) -> list[str]:
    """The ops of a program file that are not allowed. Paddle's own parser does not see the file."""
    if program.stat().st_size > MAX_PROGRAM_BYTES:
        return ["too many to read"]
    try:
        read = _json_ops if program.suffix == ".json" else _protobuf_ops
        return sorted(read(program.read_bytes()) - ALLOWED_OPS)
    except Exception:  # Each parser has errors of its own.
        return ["unreadable ones"]


def _json_ops(content: bytes) -> set[str]:
    regions, kinds = msgspec.json.decode(content, type=_File).program.regions, set()
    while regions:
        for op in (op for block in regions.pop().blocks for op in block.ops):
            # Dialect 0 is Paddle's built-in one, and 1 is that of its ordinary ops.
            kinds.add(op.kind[2:] if op.kind.startswith(("0.", "1.")) else op.kind)
            regions += op.regions
    return kinds


def _protobuf_ops(content: bytes) -> set[str]:
    description = paddle.base.proto.framework_pb2.ProgramDesc.FromString(content)
    return {str(op.type) for block in description.blocks for op in block.ops}
