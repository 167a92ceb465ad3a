"""Stopping and resuming changes no bit, whatever is being trained."""

import json

import numpy as np
import psutil
import pytest
from plugins.conftest import install, site  # noqa: F401
from training.tiny import assert_same_weights, splits, tiny, train_here

from paddlecnn.errors import PaddleCNNError
from paddlecnn.results import EpochMetrics
from paddlecnn.store import files
from paddlecnn.store.files import read_tensors, write_tensors
from paddlecnn.training import checkpoint, preflight
from paddlecnn.training.events import Diverged, Stopped

DATA = splits()
BRANCHED = """
from paddlecnn.plugin import model

@model(input=(1, 8, 8), layer=True)
def branched(input, num_classes):
    from paddle import nn

    class Network(nn.Layer):
        def __init__(self):
            super().__init__()
            self.branches = nn.LayerList(
                nn.Sequential(nn.Conv2D(1, 4, 3), nn.BatchNorm2D(4), nn.Dropout(0.3))
                for _ in range(4)
            )
            self.head = nn.Linear(144, num_classes)

        def forward(self, x):
            return self.head(sum(branch(x) for branch in self.branches).flatten(1))

    return Network()
"""


def broken_run(out, stops, data=DATA, network=tiny, **options):
    for steps in stops:
        with pytest.raises(Stopped):
            train_here(out, data, network, steps, **options)
        options = {}
    return train_here(out, data, network)


@pytest.mark.parametrize(
    "options",
    [
        {"augment": "strong", "mirror": True, "balance": True},
        {"optimizer": "sgd", "lowering": "plain"},
        {"optimizer": "adamw", "data": splits(validation=100)},
    ],
)
def test_a_run_stopped_within_an_epoch_at_its_end_and_after_the_last_step(tmp_path, options):
    options = {"data": DATA, "epochs": 3, "batch_size": 16, **options}
    whole = train_here(tmp_path / "whole", **options)
    resumed = broken_run(tmp_path / "broken", [3, 7, 5], **options)
    assert_same_weights(resumed.weights, whole.weights)
    assert resumed.temperature == whole.temperature
    assert [e.step for e in resumed.history.epochs] == [5, 10, 15]
    losses = ([e.train_loss for e in run.history.epochs] for run in (resumed, whole))
    np.testing.assert_allclose(*losses, rtol=1e-6)


def test_an_nn_layer_with_dropout_on_parallel_branches(tmp_path, install):  # noqa: F811
    install("branched-net", BRANCHED, models=["branched"])
    options = {"network": "branched", "epochs": 6, "batch_size": 16}
    whole = train_here(tmp_path / "whole", DATA, **options)
    assert_same_weights(broken_run(tmp_path / "broken", [7], **options).weights, whole.weights)


def test_the_seed_sets_the_weights(tmp_path):
    first, other = (train_here(tmp_path / str(s), DATA, epochs=1, seed=s).weights for s in (0, 1))
    assert not np.allclose(first["head.weight"], other["head.weight"], atol=0.01)


def test_a_timed_run_resumes_with_what_is_left_of_its_budget(tmp_path, clock):
    with pytest.raises(Stopped):
        train_here(tmp_path, DATA, stop_after=25, time="50s")
    before = checkpoint.read_checkpoint(tmp_path).position
    assert before.seconds == 25
    clock.now += 3600
    outcome = train_here(tmp_path, DATA)
    assert 45 < outcome.seconds <= 50
    rates = [step.lr for step in outcome.history.steps[before.step :]]
    assert rates == sorted(rates, reverse=True) and rates[-1] == 0


def test_a_long_epoch_is_saved_every_few_minutes(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)

    def fail_at_the_end(event):
        if isinstance(event, EpochMetrics):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_here(tmp_path, DATA, tell=fail_at_the_end, epochs=1, batch_size=16)
    assert 1 <= checkpoint.read_checkpoint(tmp_path).position.step < 5


def test_the_checkpoint_of_a_very_long_run_opens(tmp_path, monkeypatch):
    with pytest.raises(Stopped):
        train_here(tmp_path, DATA, stop_after=2)
    run, tensors = checkpoint.read_checkpoint(tmp_path), checkpoint.read_state(tmp_path)
    monkeypatch.setattr(files, "MAX_HEADER_BYTES", 20_000)
    run.position.history.steps *= 1000
    checkpoint.write_checkpoint(tmp_path, run, tensors)
    assert checkpoint.read_checkpoint(tmp_path) == run


def test_changed_data_is_refused(tmp_path):
    with pytest.raises(Stopped):
        train_here(tmp_path, DATA, stop_after=1)
    with pytest.raises(PaddleCNNError, match=r"changed since the run began. It had 70 train"):
        train_here(tmp_path, splits(train=71))
    images, labels = DATA["train"]
    with pytest.raises(PaddleCNNError, match="An image or label differs"):
        train_here(tmp_path, DATA | {"train": (images, np.roll(labels, 1))})


def test_a_damaged_or_newer_checkpoint_is_refused(tmp_path):
    with pytest.raises(Stopped):
        train_here(tmp_path, DATA, stop_after=1)
    path = tmp_path / checkpoint.FILE
    good, (tensors, metadata) = path.read_bytes(), read_tensors(path)
    run = json.loads(tensors[checkpoint.RECORD].tobytes())
    run["position"]["step"] = -1
    record = {checkpoint.RECORD: tensors[checkpoint.RECORD]}
    edited = {checkpoint.RECORD: np.frombuffer(json.dumps(run).encode(), np.uint8)}
    flipped = tensors | {"head.bias": tensors["head.bias"] + 1}
    faults = {
        "is damaged, or is not": lambda: path.write_bytes(good[:-9]),
        "checksum is wrong": lambda: write_tensors(path, flipped, metadata),
        "version 3.*upgrade": lambda: write_tensors(path, tensors, {"format_version": "3"}),
        "not those of its network": lambda: write_tensors(path, record, metadata),
        "position.step": lambda: write_tensors(path, tensors | edited, metadata),
    }
    for message, damage in faults.items():
        damage()
        with pytest.raises(PaddleCNNError, match=message):
            train_here(tmp_path, DATA)


def test_a_loss_that_is_no_number_keeps_the_last_good_checkpoint(tmp_path):
    def unbounded(net, x, classes):
        return net.linear(net.linear(net.flatten(x), 8), classes)

    with pytest.raises(Stopped):
        train_here(tmp_path, DATA, unbounded, stop_after=1, optimizer="sgd", lr=1e6)
    with pytest.raises(Diverged, match=r"too high.*--lr 1e\+05"):
        train_here(tmp_path, DATA)
    assert all(np.isfinite(value).all() for value in checkpoint.read_state(tmp_path).values())


def test_a_run_too_large_for_memory_suggests_a_batch_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "free_memory", lambda: 400_000)
    with pytest.raises(PaddleCNNError, match=r"batches of 64.*--batch-size \d+") as refusal:
        train_here(tmp_path, DATA, batch_size=64)
    suggested = int(str(refusal.value).split()[-1].strip("."))
    assert train_here(tmp_path, DATA, batch_size=suggested, epochs=1).history.epochs


def test_memory_is_flat_over_200_epochs(tmp_path):
    resident = []

    def measure(event):
        if isinstance(event, EpochMetrics):
            resident.append(psutil.Process().memory_info().rss)

    train_here(tmp_path, splits(train=96), tell=measure, epochs=200, batch_size=32)
    growth = resident[-1] - resident[19]
    print(f"{resident[19] / 1e6:.1f} MB after 20 epochs, and {growth / 1e6:.2f} MB more after 200")
    # The heap grows once, by about 3 MB, at no fixed moment. A leak would grow it all along.
    assert len(resident) == 200 and growth < 0.02 * resident[19]
    assert np.median(np.diff(resident[19::10])) < 100_000
