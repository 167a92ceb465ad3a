"""Checks a .pdiparams file that has no checksum. Paddle would load one that is cut short."""

import struct
from math import prod
from pathlib import Path

from paddlecnn.backend.runtime.startup import paddle

# Before each tensor: a version, its levels of detail (none for a weight), another version, and the
# length of the protobuf message that gives its type and shape.
_HEADER = struct.Struct("<IQIi")
_MAX_MESSAGE_BYTES = 1024
_VarType = paddle.base.proto.framework_pb2.VarType
_VALUE_BYTES = {
    _VarType.BOOL: 1, _VarType.INT8: 1, _VarType.UINT8: 1, _VarType.FP16: 2, _VarType.BF16: 2,
    _VarType.INT32: 4, _VarType.FP32: 4, _VarType.INT64: 8, _VarType.FP64: 8,
}  # fmt: skip


def is_whole(path: Path) -> bool:
    """Whether the sizes that its tensors claim add up to the file's own."""
    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            while file.tell() < size:
                _, levels, _, length = _HEADER.unpack(file.read(_HEADER.size))
                if levels or not 0 < length <= _MAX_MESSAGE_BYTES:
                    return False
                tensor = _VarType.TensorDesc.FromString(file.read(length))
                if min(tensor.dims, default=0) < 0:
                    return False
                file.seek(prod(tensor.dims) * _VALUE_BYTES[tensor.data_type], 1)
        except Exception:  # A header that is cut short, or one of protobuf's own errors.
            return False
        return file.tell() == size > 0
