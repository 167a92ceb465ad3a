"""Runs from given weights: a cross-validated head, and further steps only while they pay."""

import numpy as np
import pytest
from inference.networks import layers_after
from training.test_given_weights import job_for
from training.tiny import assert_same_weights, labelled_images, train_here

import paddlecnn
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.readout import add_readout, section_ends
from paddlecnn.graph.weights import initial_weights
from paddlecnn.plugin import model
from paddlecnn.registry.models import load_model
from paddlecnn.store.files import write_tensors
from paddlecnn.store.model_dir import write_model
from paddlecnn.system import cache_folder
from paddlecnn.training import checkpoint, features
from paddlecnn.training.evaluate import Evaluator
from paddlecnn.training.events import Stopped
from paddlecnn.training.ridge import Ridge


@model(input=(1, 8, 8))
def deep(net, x, classes):
    for _ in range(6):
        x = net.relu(net.conv(x, 8, 3, padding=1))
    return net.linear(net.global_avg_pool(x), classes, name="head")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def given():
    return initial_weights(build_graph(deep, (1, 8, 8), 3), 0)


@pytest.fixture
def run(given, tmp_path):
    """Trains `deep` from random weights that stand for pretrained ones, and keeps the notes."""
    write_tensors(file := tmp_path / "given.safetensors", given)

    def train(name, data, **options):
        train.notes = []
        options |= {"pretrained": file, "input": (1, 8, 8), "tell": train.notes.append}
        return train_here(tmp_path / name, data, deep, **options)

    train.said = lambda words: any(words in str(note) for note in train.notes)
    return train


def rows(train=120, seed=0):
    """The position of a bright row tells the class, which global pooling cannot see."""
    return {"train": labelled_images(train, seed), "test": labelled_images(90, 99)}


def corners(count, seed):
    """Which way one small corner shape points, anywhere in noise. Random filters miss it."""
    random = np.random.default_rng(seed)
    images, labels = random.integers(0, 90, (count, 8, 8), np.uint8), np.arange(count) % 2
    for image, label, (top, left) in zip(
        images, labels, random.integers(0, 6, (count, 2)), strict=True
    ):
        image[top + 1, left : left + 3] += 150
        image[top + 2 * label, left + 1] += 150
    return images, labels


CORNERS = {"train": corners(500, 0), "test": corners(200, 1)}
MORE_CORNERS = CORNERS | {"train": corners(1000, 0)}
STEPS = {"epochs": 12, "lr": 0.05, "augment": "none"}


@pytest.mark.parametrize(("count", "width"), [(12, 30), (40, 3)])
def test_held_out_predictions_are_those_of_a_fit_without_the_group(count, width):
    random = np.random.default_rng(count)
    x, y = (random.standard_normal((count, n), np.float32) for n in (width, 2))
    importance = random.uniform(0.5, 2, count).astype(np.float32)
    groups = np.minimum(random.integers(0, count, count), count // 2)
    found = Ridge(x, y, importance).held_out(0.3, groups)
    for group in np.unique(groups):
        out = groups == group
        rest = np.hstack([x, np.full((count, 1), 3)])[~out]
        gram = rest.T * importance[~out] @ rest + 0.3 * np.eye(width + 1)
        solution = np.linalg.solve(gram, rest.T * importance[~out] @ y[~out])
        expected = x[out] @ solution[:-1] + 3 * solution[-1]
        np.testing.assert_allclose(found[out], expected, atol=1e-3)
        weight, bias = Ridge(x[~out], y[~out], importance[~out]).solve(0.3)
        np.testing.assert_allclose(x[out] @ weight.T + bias, expected, atol=1e-3)


def test_convnext_is_read_after_every_third_block():
    graph = load_model("convnext-tiny").build((3, 224, 224), 2)
    blocks = ["0.blocks.2", "1.blocks.2", "2.blocks.2", "2.blocks.5", "2.blocks.8"]
    assert section_ends(graph) == [f"stages.{block}.add1" for block in blocks]


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3-small", "speednet", "lenet5", "vgg13"])
def test_every_path_passes_the_ends_of_the_sections(name):
    loaded = load_model(name)
    graph = loaded.build(loaded.info.input, 2)
    assert all(layers_after(graph, end).nodes for end in section_ends(graph))
    assert set(add_readout(graph, grids=True).kinds.values()) == {"last", "inner", "grid"}


def test_the_head_reads_positions_where_they_tell_the_class(run, given):
    trained = run("out", rows())
    assert "position" in trained.choices["features"] and trained.choices["fine-tune"] == "head"
    assert trained.test.accuracy > 0.95 and trained.cross_validation.count == 120
    assert all(np.array_equal(w, given[n]) for n, w in trained.weights.items() if "conv" in n)


def test_copies_with_random_labels_do_not_raise_the_cross_validated_accuracy(run):
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 256, (80, 8, 8), np.uint8), random.integers(0, 2, 80)
    data = {"train": (images.repeat(3, 0), labels.repeat(3)), "test": corners(10, 0)}
    estimate = run("out", data, fine_tune="head").cross_validation
    assert estimate.groups == 80 and estimate.value < 0.65


def test_a_second_run_computes_only_the_new_images(run, monkeypatch):
    computed, original = [], features.FeatureExtractor.run
    monkeypatch.setattr(
        features.FeatureExtractor, "run", lambda s, x: computed.append(len(x)) or original(s, x)
    )
    data, (more, _) = rows(), labelled_images(6, 5)
    first = run("first", data)
    images, labels = np.concatenate([data["train"][0], more]), np.arange(126) % 3
    labels[0] = 1
    run("second", data | {"train": (images, labels)}, fine_tune="head")
    assert sum(computed) == 120 + 90 + 6

    for file in (cache_folder() / "features").rglob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-400] + bytes(400))
    assert_same_weights(run("third", data).weights, first.weights)
    assert sum(computed) == 2 * (120 + 90) + 6


def test_steps_that_pay_are_kept_and_resume_exactly(run, given, tmp_path):
    head = run("head", MORE_CORNERS, fine_tune="head")
    whole = run("whole", MORE_CORNERS, **STEPS)
    assert whole.choices["fine-tune"] != "head" and whole.cross_validation is None
    assert whole.test.accuracy > head.test.accuracy + 0.1
    assert not any(node.frozen for node in whole.graph.nodes)
    last = run("last", MORE_CORNERS, fine_tune="last", epochs=1, validation=0.3)
    changed = {
        n for n in given if "conv" in n and not np.array_equal(given[n], last.weights.get(n))
    }
    assert "conv1.weight" not in changed

    with pytest.raises(Stopped, match="after step"):
        run("broken", MORE_CORNERS, stop_after=40, **STEPS)
    assert checkpoint.read_checkpoint(tmp_path / "broken").plan.layers == "last"
    (tmp_path / "given.safetensors").unlink()
    assert_same_weights(train_here(tmp_path / "broken", MORE_CORNERS).weights, whole.weights)


def test_a_step_that_does_not_help_is_dropped(run):
    head = run("head", CORNERS, fine_tune="head")
    trained = run("out", CORNERS, epochs=1, lr=1e-7)
    assert run.said("so it is dropped") and not run.said("every layer")
    assert_same_weights(trained.weights, head.weights)
    assert trained.cross_validation == head.cross_validation
    np.testing.assert_array_equal(trained.test.probabilities, head.test.probabilities)


def test_a_run_that_is_stopped_among_the_features_resumes(run, tmp_path):
    with pytest.raises(Stopped, match="computed their features"):
        run("broken", rows(), stop_after=1)
    whole = run("whole", rows())
    (tmp_path / "given.safetensors").unlink()
    assert_same_weights(train_here(tmp_path / "broken", rows()).weights, whole.weights)


def test_when_time_runs_out_the_head_takes_the_images_so_far_and_says_so(run):
    trained = run("out", rows(300), fine_tune="all", time=0.001)
    assert trained.choices["fine-tune"] == "head" and not run.said("Going on")
    assert "only 64 of the 300" in trained.caveats[-1] and trained.test.accuracy > 0.9
    run("short", rows(30), fine_tune="all", time=0.001)
    assert run.said("too little of --time")


def save(folder, trained, job):
    write_model(
        folder, graph=trained.graph, weights=trained.weights, classes=job.data.classes,
        preprocessing=job.data.preprocessing, temperature=trained.temperature,
        data=job.data.record, provenance=job.origin,
    )  # fmt: skip


def test_init_with_a_few_new_images_is_no_worse_than_its_parent(run, tmp_path):
    parent = run("parent", CORNERS, fine_tune="head")
    save(tmp_path / "parent", parent, job_for(deep, CORNERS, validation=0))
    few = CORNERS | {"train": corners(24, 7)}
    child = train_here(tmp_path / "child", few, None, init=tmp_path / "parent")
    alone = run("alone", few, fine_tune="head")
    assert "first model" in child.choices["features"]
    assert child.test.accuracy >= parent.test.accuracy - 0.03 > alone.test.accuracy


def test_init_does_not_cross_validate_on_images_that_its_parent_learned(run, tmp_path):
    save(tmp_path / "parent", run("parent", rows()), job_for(deep, rows(), validation=0))
    same = train_here(tmp_path / "same", rows(), None, init=tmp_path / "parent")
    assert same.cross_validation is None
    more = map(np.concatenate, zip(rows()["train"], labelled_images(30, 4), strict=True))
    child = train_here(
        tmp_path / "more", rows() | {"train": tuple(more)}, None, init=tmp_path / "parent"
    )
    assert child.cross_validation.count == 30


def test_the_saved_model_is_the_one_that_was_scored(given, tmp_path):
    write_tensors(file := tmp_path / "given.safetensors", given)
    data, out = rows(), tmp_path / "out"
    result = paddlecnn.train(deep, data, out=out, pretrained=file, mirror_views=True, listener=None)
    images = data["test"][0][:, None]
    found = result.model.probabilities(images)
    np.testing.assert_allclose(found, result.evaluation.probabilities, atol=1e-4)
    assert result.cv_accuracy > 0.9 and result.test_interval[0] < result.test_accuracy
    assert result.model.explain(images[0, 0]).heat.max() == 1


def test_the_clock_runs_on_through_the_steps(run, clock):
    trained = run("out", MORE_CORNERS, **STEPS)
    assert run.said("Going on to train every layer")
    assert trained.seconds == clock.now - 1000


def test_one_lucky_epoch_does_not_keep_a_step(run, monkeypatch):
    scores = iter([0.5, 0.5, 0.5, 1.0, 0.5])  # The head twice, and then three epochs.
    monkeypatch.setattr(Evaluator, "score", lambda self, evaluation: next(scores))
    assert run("out", CORNERS, epochs=3).choices["fine-tune"] == "head"
    assert next(scores, None) is None
