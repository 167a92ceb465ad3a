"""Prediction runs in the user's own program, and must leave that program as it was."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import paddlecnn
from paddlecnn.backend.lowering.plain import PlainLowering
from paddlecnn.backend.runtime.startup import paddle

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


@pytest.mark.skipif(sys.platform != "linux", reason="watches glibc and POSIX signals")
def test_the_host_keeps_its_settings(model_dir):
    script = """if True:
        import ctypes, faulthandler, logging, os, signal, sys, warnings, numpy, paddlecnn
        faulthandler.enable()
        model = paddlecnn.load(sys.argv[1])

        def state():
            malloc = ctypes.CDLL(None).malloc
            malloc.restype = ctypes.c_size_t
            mapped = malloc(1 << 28) % 4096 == 16  # As glibc places a block of its own.
            paddles = [rule for rule in warnings.filters if "paddle" in str(rule)]
            root = logging.root
            return mapped, paddles, root.level, root.handlers[:], os.environ.get("OMP_NUM_THREADS")

        before, image = state(), numpy.zeros((16, 16, 3), "u1")
        model.predict(image), model.explain(image)
        print(state() == before or (before, state()), flush=True)
        signal.raise_signal(signal.SIGSEGV)
    """
    command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "-", sys.executable, "-c", script, model_dir]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "True\n"
    assert done.stderr.startswith("Fatal Python error: Segmentation fault")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_process_forked_during_a_prediction_can_predict(model_dir, monkeypatch):
    model, building, forking = paddlecnn.load(model_dir), threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)  # Later hooks run first.
    lower = PlainLowering.run
    monkeypatch.setattr(
        PlainLowering, "run", lambda *a: (building.set(), forking.wait(), lower(*a))[-1]
    )
    thread = threading.Thread(target=model.predict, args=[IMAGE])
    thread.start()
    assert building.wait(120)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os._exit(model.predict(IMAGE).label not in model.classes)
        finally:
            os._exit(2)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_waits_until_the_program_is_built(model_dir, monkeypatch):
    model, lower, built = paddlecnn.load(model_dir), PlainLowering.run, []

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        built.append(lower(*arguments))
        return built[-1]

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PlainLowering, "run", interrupted)
        model.predict(IMAGE)
    assert built and signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert model.predict(IMAGE).label == paddlecnn.load(model_dir).predict(IMAGE).label


def test_explain_works_where_gradients_are_off(model_dir):
    with paddle.no_grad():
        heat = paddlecnn.load(model_dir).explain(IMAGE).heat
        assert not paddle.is_grad_enabled()
    np.testing.assert_array_equal(heat, paddlecnn.load(model_dir).explain(IMAGE).heat)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and POSIX signals")
def test_freeing_a_model_in_another_thread_or_a_forked_process_is_safe(model_dir):
    script = """if True:
        import gc, os, signal, sys, threading, numpy, paddlecnn
        image, models = numpy.zeros((16, 16, 3), "u1"), [paddlecnn.load(sys.argv[1])]
        models[0].predict(image), models[0].predict([image] * 9), models[0].explain(image)

        def free():
            models.clear()
            gc.collect()

        if (child := os.fork()) == 0:
            signal.alarm(60)
            models[0].predict(image)
            free()
            os._exit(0)
        print(os.waitpid(child, 0)[1])
        thread = threading.Thread(target=free)
        thread.start()
        thread.join()
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("interrupted")
    """
    command = [sys.executable, "-X", "faulthandler", "-c", script, model_dir]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.split()) == (0, ["0", "interrupted"])
