"""Imports Paddle, quietly and with our settings. Every backend module takes `paddle` from here."""

import gc
import signal
import sys
import threading
import warnings
import zlib  # noqa: F401  # Paddle 2.6 carries a zlib of its own, which crashes if it loads first.
from typing import Any

from paddlecnn.backend.runtime import cuda_libraries, settings
from paddlecnn.errors import PaddleCNNError

__all__ = ["Variable", "paddle"]

Variable = Any
"""A tensor in a static program."""


def _start() -> Any:
    settings.require_paddle()
    settings.apply()
    cuda_libraries.prepare()
    first = "paddle" not in sys.modules
    on_terminate = signal.getsignal(signal.SIGTERM)
    if not settings.current.verbose:
        warnings.filterwarnings("ignore", module=r"paddle(\.|$)")
    collecting = gc.isenabled()
    gc.disable()  # The import makes no garbage, and a tenth of its time would go to looking.
    try:
        with warnings.catch_warnings():
            if not settings.current.verbose:
                warnings.simplefilter("ignore")
            import paddle
    except (ImportError, OSError) as error:
        raise PaddleCNNError(
            f"PaddlePaddle does not import: {error}\nRun `paddlecnn doctor` for the remedy."
        ) from error
    finally:
        if settings.current.own_process:  # Nor need later collections look at its objects.
            gc.freeze()
        if collecting:
            gc.enable()
    if first:  # The import has put its own handlers in the place of the caller's.
        paddle.disable_signal_handler()
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)
    # OpenMP adds to the environment as it starts. That must be over before any thread reads it.
    paddle.base.core.set_num_threads(settings.current.threads)
    return paddle


paddle = _start()
