"""Imports Paddle, quietly and with our settings. Every backend module takes `paddle` from here."""

import ctypes
import gc
import logging
import os
import signal
import sys
import warnings
import zlib  # noqa: F401  # Paddle 2.6 carries a zlib of its own, which crashes if it loads first.
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from paddlecnn.backend.runtime import cuda_libraries, settings
from paddlecnn.backend.runtime.locking import uninterrupted
from paddlecnn.errors import PaddleCNNError

__all__ = ["Variable", "paddle"]

Variable = Any
"""A tensor in a static program."""


@contextmanager
def _host_restored() -> Iterator[None]:
    """Undo what Paddle's import does to signal handlers, the root logger and the environment."""
    # Only sigaction sees handlers that were set from C, such as faulthandler's. Windows has none.
    names = ("SEGV", "ILL", "FPE", "ABRT", "BUS", "TERM") if sys.platform != "win32" else ()
    actions = {getattr(signal, f"SIG{name}"): ctypes.create_string_buffer(512) for name in names}
    for number, action in actions.items():
        ctypes.CDLL(None).sigaction(number, None, action)
    level, handlers = logging.root.level, list(logging.root.handlers)
    threads_were_set = "OMP_NUM_THREADS" in os.environ
    try:
        yield
    finally:
        for number, action in actions.items():
            ctypes.CDLL(None).sigaction(number, action, None)
        logging.root.setLevel(level)
        logging.root.handlers[:] = handlers
        if not threads_were_set and not settings.current.own_process:
            os.environ.pop("OMP_NUM_THREADS", None)


def _start() -> Any:
    settings.require_paddle()
    settings.apply()
    cuda_libraries.prepare()
    if settings.current.own_process and not settings.current.verbose:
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
    # OpenMP adds to the environment as it starts. That must be over before any thread reads it.
    paddle.base.core.set_num_threads(settings.current.threads)
    return paddle


with uninterrupted(), _host_restored():
    paddle = _start()
