"""A program in planned memory computes what it does on Paddle's own executor."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from paddlecnn.backend.cpu.plan import program
from paddlecnn.backend.cpu.plan.memory import MemoryPlan, Step, TensorSpec
from paddlecnn.backend.cpu.plan.session import PlannedSession
from paddlecnn.backend.runtime.replicas import Barrier, Division, total
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.runtime.versions import flags

ROUNDS = int(os.environ.get("PADDLECNN_FUZZ", 30))
SHAPE = [4, 6]
STORED = ["a", "b", "c"]


def joined(x, y, axis):
    first, second = paddle.split(paddle.concat([x, y], axis), 2, axis)
    return second - paddle.scale(first, 0.5)


def halves_swapped(x, axis):
    return paddle.concat([paddle.tanh(half) for half in paddle.split(x, 2, axis)[::-1]], axis)


def padded(x):
    margins = [0, 0, 0, 0, 1, 0, 0, 0]
    wider = paddle.nn.functional.pad(paddle.reshape(x, [1, 1, *SHAPE]), margins)
    return paddle.split(paddle.reshape(wider, [5, 6]), [4, 1])[0]


OPS = [
    lambda x, y: paddle.tanh(x + y),
    lambda x, y: paddle.maximum(x, y),
    lambda x, y: paddle.scale(x, 0.7, 0.1),
    lambda x, y: paddle.nn.functional.gelu(x),
    lambda x, y: paddle.reshape(paddle.reshape(x, [-1]), SHAPE),
    lambda x, y: paddle.reshape(paddle.transpose(x, [1, 0]), SHAPE),
    lambda x, y: joined(x, y, 0),
    lambda x, y: joined(x, y, 1),
    lambda x, y: halves_swapped(x, 0),
    lambda x, y: halves_swapped(x, 1),
    lambda x, y: padded(x),
]


def three_runs(session, seed):
    """The results and the stored tensors of a random program, which also writes to those."""

    def build(replica):
        random = np.random.default_rng(seed)
        stored = [session.variable(name, SHAPE) for name in STORED]
        values = [paddle.static.data("x", SHAPE, "float32")]
        for _ in range(40):
            x, y = (
                (stored + values[-5:])[i] for i in random.integers(3 + len(values[-5:]), size=2)
            )
            values.append(OPS[random.integers(len(OPS))](x, y))
            if random.random() < 0.15:
                paddle.assign(values[-1], stored[random.integers(3)])
        return [values[-1], values[-2], values[20]]

    random = np.random.default_rng(seed)
    session.write({name: random.standard_normal(SHAPE, np.float32) for name in STORED})
    execute = session.prepare(build, Division(4))
    runs = [execute([{"x": random.standard_normal(SHAPE, np.float32)}])[0] for _ in range(3)]
    return np.array([*runs, list(session.read(STORED).values())])


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_programs(seed, monkeypatch):
    monkeypatch.setattr(program, "EXCERPT_STEPS", [7, 150][seed % 2])
    planned = three_runs(PlannedSession(), seed)
    # Paddle 3 would otherwise let a reshape share the memory of a tensor that changes later.
    with flags(program.PREPARING | {"FLAGS_eager_delete_tensor_gb": 0.0}):
        np.testing.assert_allclose(planned, three_runs(Session(), seed), rtol=1e-5, atol=1e-6)


def test_a_long_chain_needs_room_for_two_tensors_and_no_reshapes():
    kinds = ["matmul", "reshape", "relu"] * 20
    steps = [Step(kind, [str(i)], [str(i + 1)]) for i, kind in enumerate(kinds)]
    tensors = {str(i): TensorSpec((1000,), np.dtype("float32")) for i in range(len(steps) + 1)}
    plan = MemoryPlan(steps, tensors, stored={"0"}, results=[str(len(steps))])
    assert [step.kind for step in plan.steps] == ["matmul", "relu"] * 20
    assert 8000 <= plan.arena_bytes < 8400


@pytest.mark.parametrize("replicas", [1, 2, 5])
def test_no_replica_passes_a_barrier_before_all_have_reached_it(replicas):
    barrier, reached = Barrier(replicas), [0] * replicas

    def leads(replica):
        found = set()
        for meeting in range(1, 500):
            reached[replica] = meeting
            barrier.wait()
            found.add(meeting - min(reached))
        return found

    with ThreadPoolExecutor(replicas) as pool:
        assert list(pool.map(leads, range(replicas), timeout=60)) == [{0}] * replicas


def meeting(session, replicas):
    """Each replica takes a row of a table, and all of them learn the sum."""

    def build(replica):
        table = session.constant(np.arange(20.0).reshape(10, 2))
        row = paddle.gather(table, paddle.static.data("row", [1], "int64"))
        return [total(replica.gather("rows", row))]

    execute = session.prepare(build, Division(replicas, replicas))
    return lambda *rows: np.squeeze(execute([{"row": np.array([row])} for row in rows])).tolist()


@pytest.mark.parametrize("failing", range(3))
def test_a_failing_replica_raises_its_own_error_and_frees_the_others(failing):
    run = meeting(PlannedSession(), 3)
    assert run(0, 1, 2) == [[6, 9]] * 3
    with pytest.raises((ValueError, IndexError), match="99"):
        run(*(99 if replica == failing else 0 for replica in range(3)))
    assert run(1, 1, 3) == [[10, 13]] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_replicas_run_in_a_forked_process():
    run = meeting(PlannedSession(), 2)
    run(0, 0)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(run(1, 2) != [[6, 8]] * 2), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_a_predictor_can_be_made_after_replicas_have_met(tmp_path):
    script = """if True:
        import pathlib, sys, numpy
        from paddlecnn.backend import verify
        from paddlecnn.backend.inference import predictor
        from paddlecnn.backend.inference import saving
        from paddlecnn.backend.runtime import settings
        from paddlecnn.graph.weights import initial_weights
        from paddlecnn.registry.models import load_model

        settings.configure(threads=2)
        graph, folder = load_model("lenet5").build((1, 32, 32), 3), pathlib.Path(sys.argv[1])
        images, weights = numpy.zeros((32, 1, 32, 32), "u1"), initial_weights(graph, 0)
        verify.one_step(graph, weights, images, numpy.zeros(32, int), "tuned")
        saving.save_inference(graph, weights, folder)
        (file,) = [*folder.glob("*.json"), *folder.glob("*.pdmodel")]
        print(predictor.Predictor(file)(images).shape)
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(32, 3)\n", "")


def test_replicas_run_after_the_main_thread_has_ended():
    script = """if True:
        import threading, numpy
        from paddlecnn.backend import forward
        from paddlecnn.backend.runtime import settings
        from paddlecnn.graph.weights import initial_weights
        from paddlecnn.registry.models import load_model

        def classify():
            threading.main_thread().join()
            print(run(numpy.zeros((64, 1, 32, 32), "u1")).shape)

        settings.configure(threads=2)
        graph = load_model("lenet5").build((1, 32, 32), 3)
        run = forward.Forward(graph, initial_weights(graph, 0))
        threading.Thread(target=classify).start()
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(64, 3)\n"


def test_a_dropped_program_gives_its_memory_back():
    session = PlannedSession()
    run = meeting(session, 2)
    run(0, 0)
    table = weakref.ref(next(iter(session._arrays.values())).base)
    del session, run
    gc.collect()
    assert table() is None
