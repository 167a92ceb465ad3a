"""Runs a saved inference model on Paddle's predictor."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.devices import gpu_index
from paddlecnn.backend.runtime.gpu_errors import explained
from paddlecnn.backend.runtime.locking import free_with
from paddlecnn.backend.runtime.paths import openable
from paddlecnn.backend.runtime.startup import paddle

_BATCH_VALUES = 1 << 20
_MOST_IN_BATCH = 64


class Predictor:
    """A program's first output for NCHW images, any number at a time.

    uint8 images are divided by 255, and float32 ones are passed as they are.
    """

    def __init__(self, program: Path, place: str = "cpu", onednn: bool = False) -> None:
        self._place, self._onednn = place, onednn
        with openable(program) as file:
            self._predictor = paddle.inference.create_predictor(_config(file, place, onednn))
        free_with(self, lambda predictor: None, self._predictor)  # Dropping it frees it.
        self._input = self._predictor.get_input_handle(self._predictor.get_input_names()[0])
        self._output = self._predictor.get_output_handle(self._predictor.get_output_names()[0])

    def __call__(self, images: NDArray[np.uint8 | np.float32]) -> NDArray[np.float32]:
        if self._onednn:
            _reset_onednn_layout()
        most = max(1, min(_BATCH_VALUES // images[0].size, _MOST_IN_BATCH))
        outputs = []
        while len(images):
            # Powers of two only, since oneDNN keeps a copy of the weights for each batch size.
            size = 1 << (min(len(images), most).bit_length() - 1)
            if 1.5 * size < len(images) and 2 * size <= most:  # Padding beats more small runs.
                size *= 2
            outputs.append(self._run(images[:size], size))
            images = images[size:]
        return np.concatenate(outputs)

    def _run(self, images: NDArray[np.uint8 | np.float32], size: int) -> NDArray[np.float32]:
        batch = images if len(images) == size else np.resize(images, (size, *images.shape[1:]))
        scaled = batch / np.float32(255) if batch.dtype == np.uint8 else batch
        with nullcontext() if self._place == "cpu" else explained(self._place):
            self._input.copy_from_cpu(np.ascontiguousarray(scaled))
            self._predictor.run()
            return np.asarray(self._output.copy_to_cpu()[: len(images)])


def _config(program: Path, place: str, onednn: bool) -> Any:
    config = paddle.inference.Config(bytes(program), bytes(program.with_suffix(".pdiparams")))
    if not settings.current.verbose:
        config.disable_glog_info()
    if place != "cpu":
        config.enable_use_gpu(256, gpu_index(place))
        return config
    settings.keep_freed_memory()
    config.disable_gpu()
    config.set_cpu_math_library_num_threads(settings.current.threads)
    if onednn:
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    return config


def _reset_onednn_layout() -> None:
    """The tuned lowering leaves oneDNN's layout at NHWC, and the end of an executor resets it."""
    place = paddle.base.core.Place()
    place.set_place(paddle.CPUPlace())
    paddle.base.core.Executor(place)
