"""Chooses where a program runs."""

import gc
import os
import re

from paddlecnn.errors import PaddleCNNError, UsageError


def check_place_name(place: str) -> None:
    if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", place):
        raise UsageError(f"The place must be auto, cpu, gpu or gpu:N, not '{place}'.")


def gpu_index(place: str) -> int:
    """The N of `gpu:N`, or 0 for a place that names no card."""
    return int(place.partition(":")[2] or 0)


def choose_place(place: str, card: int = 0) -> str:
    """`cpu` or `gpu:N`. Only `auto` may settle for the CPU. A rank takes its `card`-th GPU."""
    check_place_name(place)
    if place == "cpu":
        return place
    index = gpu_index(place)
    obstacle = gpu_obstacle(index)
    if obstacle and place == "auto":
        return "cpu"
    if not (obstacle := obstacle or gpu_obstacle(index + card)):
        return f"gpu:{index + card}"
    from paddlecnn.backend.runtime import installation

    raise PaddleCNNError(f"No usable GPU: {obstacle}. {installation.inspect().gpu_remedy()}")


def gpu_obstacle(index: int) -> str | None:
    """Why this card cannot be used. Paddle would end the process if it were simply tried."""
    from paddlecnn.backend.runtime.startup import paddle
    from paddlecnn.backend.runtime.versions import compiled_architectures

    if not paddle.is_compiled_with_cuda():
        return "the installed Paddle is built for the CPU alone"
    count = paddle.device.cuda.device_count()
    if count == 0:
        return "Paddle sees no card"
    if index >= count:
        raise PaddleCNNError(f"This needs gpu:{index}, and the last card here is gpu:{count - 1}.")
    major, minor = paddle.device.cuda.get_device_capability(index)
    built = compiled_architectures()
    if built and not any(10 * major <= each <= 10 * major + minor for each in built):
        return f"this Paddle has no kernels for compute capability {major}.{minor}"
    return None if cudnn_version() else "Paddle cannot find cuDNN"


def cudnn_version() -> int | None:
    from paddlecnn.backend.runtime.startup import paddle

    version = paddle.device.get_cudnn_version() or 0  # Without cuDNN: None at first, and then -1.
    return int(version) if version > 0 else None


def has_tensor_cores(place: str) -> bool:
    from paddlecnn.backend.runtime.startup import paddle

    card = paddle.device.cuda.get_device_properties(gpu_index(place))
    # The GTX 16 series has compute capability 7.5 without them.
    return card.major >= 7 and "GTX 16" not in card.name


def card_name(place: str) -> str:
    from paddlecnn.backend.runtime.startup import paddle

    return str(paddle.device.cuda.get_device_properties(gpu_index(place)).name)


def card_memory(place: str) -> int:
    from paddlecnn.backend.runtime.startup import paddle

    return int(paddle.device.cuda.get_device_properties(gpu_index(place)).total_memory)


def release_memory() -> None:
    """Give back what Paddle keeps for reuse, so that another process can have it."""
    from paddlecnn.backend.runtime.startup import paddle

    gc.collect()  # The traceback of a failed run may still hold its session.
    paddle.device.cuda.empty_cache()


def limit_workspace(place: str) -> None:
    """cuDNN's scratch memory is 512 MB by default, which would fill a small card."""
    from paddlecnn.backend.runtime.startup import paddle

    flag = "FLAGS_conv_workspace_size_limit"
    if flag not in os.environ:
        paddle.set_flags({flag: min(512, card_memory(place) // 2**20 // 32)})
