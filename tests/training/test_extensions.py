"""Augmentations, callbacks, weight decay and config files in real runs."""

import os
import signal

import numpy as np
import pytest
from training.tiny import MODEL, assert_same_weights, splits, train_here

import paddlecnn
from paddlecnn.plugin import Callback
from paddlecnn.store.model_dir import read_model

PHOTO_OPTIONS = {"crop": 0.7, "rotate": 5, "colour": 0.2, "mixup": 0.4}


class Recorder(Callback):
    def __init__(self, fails_in=None):
        self.calls, self.fails_in = [], fails_in
        for method in ("on_start", "on_step", "on_epoch", "on_end", "close"):
            setattr(self, method, lambda *told, method=method: self.record(method, *told))

    def record(self, method, told=None):
        self.calls.append((method, told))
        if method == self.fails_in:
            raise OSError("the log server is down")

    def told(self, method):
        return [told for called, told in self.calls if called == method]


class Interrupter(Callback):
    def on_step(self, metrics):
        if metrics.step == 3:
            os.kill(os.getpid(), signal.SIGINT)


def test_callbacks_hear_the_whole_run_and_a_failing_one_loses_nothing(tiny_data, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(f"model = '{MODEL}'\ndata = '{tiny_data}'\nepochs = 9\nthreads = 1\n")
    failing = [Recorder(name) for name in ("on_start", "on_step", "on_epoch", "on_end", "close")]
    whole, events = Recorder(), []
    result = paddlecnn.train(
        config=config, epochs=2, out=tmp_path / "out", callbacks=[*failing, whole],
        listener=events.append,
    )  # fmt: skip
    (run,) = whole.told("on_start")
    assert (run.model_dir, run.classes, run.options["epochs"]) == (result.model_dir, [*"012"], 2)
    assert whole.told("on_step") == result.history.steps
    assert [metrics.epoch for metrics in whole.told("on_epoch")] == [1, 2]
    assert [test.accuracy for test in whole.told("on_end")] == [result.test_accuracy]
    for callback in failing:
        *_, failed, closed = [method for method, _ in callback.calls]
        assert closed == "close" and len(callback.told(callback.fails_in)) == 1
        assert callback.fails_in in (failed, closed)
    warnings = [event for event in events if "the log server is down" in str(event)]
    assert len(warnings) == 5 and all("test_extensions.py, line" in text for text in warnings)
    assert not set(map(type, events)) & set(map(type, result.history.steps))
    read_model(result.model_dir)


@pytest.mark.skipif(os.name == "nt", reason="a process cannot send itself Ctrl-C on Windows")
def test_a_python_augmentation_reaches_the_worker_and_resumes_exactly(tiny_data, tmp_path):
    marker = tmp_path / "called"

    def dim(image, random):
        marker.touch()
        return (image * random.uniform(0.7, 1)).astype(np.uint8)

    def train(out, **options):
        return paddlecnn.train(MODEL, tiny_data, out=tmp_path / out, listener=None, **options)

    options = {"epochs": 40, "threads": 1, "augmentations": [dim, "noise:std=4"], **PHOTO_OPTIONS}
    with pytest.raises(paddlecnn.PaddleCNNError, match="Stopped on request"):
        train("stopped", callbacks=Interrupter(), **options)
    assert marker.exists()
    with pytest.raises(paddlecnn.PaddleCNNError, match=r"augmentation dim\(\).*give the same"):
        train("stopped", resume=True)
    recorder = Recorder()
    resumed = train("stopped", resume=True, augmentations=[dim, "noise:std=4"], callbacks=recorder)
    assert recorder.told("on_start")[0].resumed_step + 1 == recorder.told("on_step")[0].step > 3
    whole = train("whole", **options)
    assert_same_weights(read_model(resumed.model_dir)[1], read_model(whole.model_dir)[1])


@pytest.mark.parametrize(("optimizer", "decay"), [("adamw", 5), ("sgd", 0.5)])
def test_weight_decay_shrinks_the_weights(optimizer, decay, tmp_path):
    options = {"optimizer": optimizer, "epochs": 8}
    free, decayed = (
        train_here(tmp_path / str(value), splits(), weight_decay=value, **options)
        for value in (0, decay)
    )
    assert "weight decay" not in free.choices and decayed.choices["weight decay"] == str(decay)
    for name in ("conv1.weight", "conv2.weight", "head.weight"):
        assert np.linalg.norm(decayed.weights[name]) < 0.8 * np.linalg.norm(free.weights[name])


def test_wrong_plugins_are_reported_together_before_the_data_is_read(run, tmp_path):
    wrong = "--augmentation", "blurr", "--callback", tmp_path / "gone.py:Log"
    errors = run("train", "--model", MODEL, "--out", tmp_path / "out", *wrong, status=1).stderr
    assert "Did you mean 'blur'?" in errors and "There is no file" in errors
    assert not list(tmp_path.iterdir())
