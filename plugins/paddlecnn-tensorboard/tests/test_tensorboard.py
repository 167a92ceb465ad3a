import pytest
from paddlecnn_tensorboard import TensorBoard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import paddlecnn
from paddlecnn.plugin import RunInfo, StepMetrics
from paddlecnn.testing import cases


def scalars(folder):
    """The (step, value) pairs of each tag, as TensorBoard's own reader finds them."""
    log = EventAccumulator(str(folder)).Reload()
    return {tag: [(e.step, e.value) for e in log.Scalars(tag)] for tag in log.Tags()["scalars"]}


@pytest.mark.parametrize("case", cases("paddlecnn-tensorboard"), ids=str)
def test_keeps_the_contract(case):
    case.run()


def test_the_log_holds_the_history_of_a_real_run(tmp_path):
    result = paddlecnn.train(
        "lenet5", "glyphs", data_options={"copies": 4}, out=tmp_path / "model", epochs=2,
        validation=0.2, threads=1, callbacks=["tensorboard"], listener=None,
    )  # fmt: skip
    found, history = scalars(tmp_path / "model/tensorboard"), result.history
    assert len(history.steps) > 2
    assert found["step/loss"] == [(m.step, pytest.approx(m.loss)) for m in history.steps]
    assert found["step/learning_rate"] == [(m.step, pytest.approx(m.lr)) for m in history.steps]
    validated = [(m.step, pytest.approx(m.validation_accuracy)) for m in history.epochs]
    assert found["epoch/validation_accuracy"] == validated
    assert found["test/accuracy"] == [(history.steps[-1].step, pytest.approx(result.test_accuracy))]


def test_a_resumed_run_replaces_the_steps_after_its_checkpoint(tmp_path):
    for resumed, last, loss in (0, 4, 1.0), (2, 5, 0.5):
        callback = TensorBoard(folder=tmp_path / "logs")
        callback.on_start(RunInfo(tmp_path / "first", "lenet5", ["a", "b"], {}, resumed))
        for step in range(resumed + 1, last + 1):
            callback.on_step(StepMetrics(step, 0.0, loss, 0.0, 0.1))
        callback.close()
    losses = scalars(tmp_path / "logs/first")["step/loss"]
    assert losses == [(1, 1.0), (2, 1.0), (3, 0.5), (4, 0.5), (5, 0.5)]
