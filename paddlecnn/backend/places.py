"""Chooses where a program runs."""

import re

from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.system import install_command


def check_place_name(place: str) -> None:
    if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", place):
        raise UsageError(f"The place must be auto, cpu, gpu or gpu:N, not '{place}'.")


def choose_place(place: str) -> str:
    """`cpu` or `gpu:N`. Only `auto` may settle for the CPU."""
    check_place_name(place)
    if place == "cpu":
        return place
    index = int(place.partition(":")[2] or 0)
    obstacle = gpu_obstacle(index)
    if obstacle is None:
        return f"gpu:{index}"
    if place == "auto":
        return "cpu"
    raise PaddleCNNError(f"No usable GPU: {obstacle}")


def gpu_obstacle(index: int) -> str | None:
    """Why this card cannot be used. Paddle would end the process if it were simply tried."""
    from paddlecnn.backend.startup import paddle

    if not paddle.is_compiled_with_cuda():
        return (
            "the installed Paddle is built for the CPU alone. Uninstall paddlepaddle, then run\n"
            f"  {install_command('gpu')}"
        )
    count = paddle.device.cuda.device_count()
    if count == 0:
        return "Paddle sees no card. Install NVIDIA's driver, and check it with `nvidia-smi`."
    if index >= count:
        return f"there is no gpu:{index}; the cards are numbered from 0 to {count - 1}."
    if (paddle.device.get_cudnn_version() or 0) <= 0:
        return "Paddle cannot find cuDNN. Run `paddlecnn doctor` for the remedy."
    return None
