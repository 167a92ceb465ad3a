"""What the `auto` recipe chooses, and that its choices work."""

import numpy as np
import pytest
from training.tiny import labelled_images, train_here

from paddlecnn.backend.objective import Adam, Muon
from paddlecnn.data.appearance import appearance
from paddlecnn.data.augmentation import Augmentation
from paddlecnn.data.from_arrays import dataset_from_arrays
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.prepare import prepare
from paddlecnn.graph.weights import initial_weights
from paddlecnn.registry.models import load_model
from paddlecnn.tasks import softmax
from paddlecnn.training.calibration import fit_temperature
from paddlecnn.training.config import parse_options
from paddlecnn.training.defaults import choose_input
from paddlecnn.training.recipes import auto_plan, default_epochs, tutorial_plan


def noise(count, shape=(32, 32), classes=2):
    return np.random.default_rng(count).integers(0, 256, (count, *shape), np.uint8), np.arange(
        count
    ) % classes


def prepared(count, mirror=False, validation=0):
    sizes = {"train": count, "test": 4} | ({"validation": validation} if validation else {})
    dataset = dataset_from_arrays({k: noise(n) for k, n in sizes.items()}, mirror=mirror)
    return prepare(dataset, Preprocessing((1, 32, 32)), validation=None if validation else 0)


def plan_for(model, data, **options):
    graph = load_model(model).build((1, 32, 32), 2)
    return auto_plan(graph, initial_weights(graph, 0), data, parse_options(options))


def test_the_default_length_follows_its_rule():
    assert [default_epochs(n) for n in (40, 2000, 49_000, 10**6)] == [60, 31, 6, 3]
    assert default_epochs(2000, fine_tuning=True) == 4


def test_letters_are_never_mirrored_or_erased_unasked():
    def augmentation(photos, **options):
        return plan_for("lenet5", prepared(200, photos), **options).batching.augmentation

    assert augmentation(False) == Augmentation(mirror=False, shift=4, erase=0)
    assert augmentation(True) == augmentation(False, mirror=True) == Augmentation(True, 4, 12)
    assert augmentation(True, augment="none") == Augmentation()
    assert not augmentation(True, mirror=False).mirror


def test_muon_is_left_off_where_it_would_cost_more_than_the_step():
    rules = plan_for("catdognet", prepared(2000)).objective.rules
    assert isinstance(rules["conv2.weight"], Muon)
    assert isinstance(rules["linear1.weight"], Adam)


def test_lr_sets_the_printed_rate_and_the_others_keep_in_step():
    data = prepared(500)
    usual, halved = plan_for("lenet5", data), plan_for("lenet5", data, lr=0.005)
    assert halved.lr == pytest.approx(0.005)
    ratio = halved.objective.default.rate / usual.objective.default.rate
    assert ratio == pytest.approx(0.005 / usual.lr)


def test_labels_are_smoothed_only_where_a_temperature_can_be_fitted():
    smoothing = {
        count: plan_for("lenet5", prepared(200, validation=count)).objective.label_smoothing
        for count in (0, 20, 100)
    }
    assert smoothing == {0: 0, 20: 0, 100: 0.1}


def test_the_tutorial_recipe_is_the_tutorials():
    plan = tutorial_plan(load_model("vgg13").info.tutorial, prepared(300, True), parse_options({}))
    assert (plan.epochs, plan.batching.size, plan.objective.default) == (3, 128, Adam(0.001))
    assert plan.batching.augmentation == Augmentation()
    assert {plan.lr_factor(step, step / 9) for step in range(9)} == {1}


def test_the_tutorial_recipe_takes_muon_when_asked(tmp_path):
    options = {"network": "lenet5", "recipe": "tutorial", "epochs": 1}
    data = {"train": noise(130), "test": noise(4)}
    chosen = train_here(tmp_path, data, optimizer="muon", **options).choices["optimizer"]
    assert chosen.startswith("Muon on")


@pytest.mark.parametrize(
    ("model", "shape", "pretrained", "expected"),
    [
        ("vgg13", (28, 28), False, (1, 32, 32)),
        ("lenet5", (50, 40, 3), False, (3, 32, 32)),
        ("resnet18", (32, 32, 3), False, (3, 32, 32)),
        ("resnet18", (28, 28), True, (1, 96, 96)),
        ("resnet18", (300, 400, 3), False, (3, 224, 224)),
        ("alexnet", (32, 32, 3), False, (3, 227, 227)),
    ],
)
def test_the_input_suits_the_model_and_the_data(model, shape, pretrained, expected):
    images = np.random.default_rng(0).integers(0, 256, (6, *shape), np.uint8)
    dataset = dataset_from_arrays((images, np.arange(6) % 2))
    assert choose_input(load_model(model), dataset, appearance(dataset), pretrained) == expected


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_the_temperature_is_recovered(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 5)).astype(np.float32)
    labels = (softmax(logits).cumsum(axis=1) < random.random((4000, 1))).sum(axis=1)
    found, _ = fit_temperature(logits[None] * temperature, labels)
    assert found == pytest.approx(temperature, 0.07)


def test_a_faultless_validation_split_does_not_make_the_model_certain():
    labels = np.arange(100) % 2
    logits = np.eye(2, dtype=np.float32)[labels]
    confidence = softmax(logits / fit_temperature(logits[None], labels)[0]).max()
    assert 0.98 < confidence < 0.995


def test_balancing_finds_a_rare_class(tmp_path):
    def faint(labels, seed):
        images = np.random.default_rng(seed).integers(0, 230, (len(labels), 8, 8), np.uint8)
        return images + (labels * 22).astype(np.uint8)[:, None, None], labels

    data = {"train": faint(np.arange(900) % 20 // 19, 0), "test": faint(np.arange(400) % 2, 1)}
    chosen = train_here(tmp_path / "auto", data, epochs=6)
    plain = train_here(tmp_path / "plain", data, epochs=6, balance=False)
    assert chosen.test.per_class[1].recall > plain.test.per_class[1].recall + 0.2


def test_twenty_images_a_class_need_no_tuning(tmp_path):
    outcome = train_here(
        tmp_path, {"train": labelled_images(60), "test": labelled_images(90, 1)}, augment="none"
    )
    assert outcome.test.accuracy > 0.9
