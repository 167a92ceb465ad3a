"""Runs that start from given weights: `--init` and `--pretrained`."""

import numpy as np
import pytest
from plugins.conftest import install, site  # noqa: F401
from training.test_resume import BRANCHED
from training.tiny import MODEL, labelled_images, splits, train_here

from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.store.model_dir import write_model
from paddlecnn.training.config import parse_options
from paddlecnn.training.request import Problems, Request


def job_for(network, data, notify=lambda note: None, **options):
    problems = Problems()
    request = Request(network, data, parse_options(options), None, problems)
    problems.report()
    return request.job(notify)


def own_model(folder, network, data):
    job, outcome = job_for(network, data), train_here(folder, data, network, epochs=1)
    write_model(
        folder, graph=outcome.graph, weights=outcome.weights, classes=job.data.classes,
        preprocessing=job.data.preprocessing, temperature=1, data=job.data.record,
        provenance=job.origin,
    )  # fmt: skip
    return folder


def renamed(data, names):
    return {split: (images, np.array(names)[labels]) for split, (images, labels) in data.items()}


def normalized_logits(net, x, classes):
    x = net.linear(net.flatten(net.max_pool(x, (4, 32))), 8, name="body")
    return net.batch_norm(net.linear(x, classes))


def pooled_logits(net, x, classes):
    return net.global_avg_pool(net.conv(x, classes, 1))


def hidden_linear(net, x, classes):
    return net.split(net.linear(net.global_avg_pool(x), 2 * classes), 2)[0]


def test_the_layers_after_the_head_are_new_too(tmp_path):
    source = own_model(tmp_path / "source", normalized_logits, splits())
    assert job_for(None, splits(classes=2), init=source).weights.keys() == {
        "body.weight",
        "body.bias",
    }
    outcome = train_here(tmp_path / "out", splits(classes=2), None, init=source, epochs=1)
    assert outcome.test.probabilities.shape == (31, 2)


def test_a_grey_model_says_that_it_drops_colour(tmp_path):
    source, (images, labels) = (
        own_model(tmp_path, normalized_logits, splits()),
        labelled_images(40, 5),
    )
    for tint, warned in ([1, 1, 1], False), ([1, 1, 0], True):
        notes = []
        job_for(None, (images[..., None] * np.uint8(tint), labels), notes.append, init=source)
        assert any("lose their colour" in note for note in notes) == warned


@pytest.mark.parametrize("network", [pooled_logits, hidden_linear])
def test_a_network_with_no_head_keeps_its_classes(network, tmp_path):
    source = own_model(tmp_path, network, splits())
    assert job_for(None, splits(), init=source).weights
    with pytest.raises(UsageError, match="does not end in a linear layer"):
        job_for(None, splits(classes=2), init=source)


def test_an_nn_layer_drops_its_head_for_as_many_other_classes(tmp_path, install):  # noqa: F811
    install("branched-net", BRANCHED, models=["branched"])
    source = own_model(tmp_path / "source", "branched", splits())
    same, other = (
        job_for(None, data, init=source).weights for data in (splits(), renamed(splits(), [*"abc"]))
    )
    assert same.keys() - other.keys() == {"layer.head.weight", "layer.head.bias"}


def test_the_first_models_training_images_are_not_tested_on_or_else_reported(tmp_path):
    images, labels = labelled_images(200)
    source = own_model(tmp_path, MODEL, (images, labels))
    first, other = (
        job_for(MODEL, (images, labels), model=MODEL, init=source, seed=seed).data
        for seed in (0, 1)
    )
    assert sorted(other.test.hashes) == sorted(first.test.hashes) and not other.caveats
    own = {"train": (images[:100], labels[:100]), "test": (images[100:], labels[100:])}
    data = job_for(MODEL, own, model=MODEL, init=source).data
    assert "were in the training set of the --init model" in data.caveats[0]
    assert set(data.test.hashes[data.test_is_clean]) <= set(first.test.hashes)


@pytest.mark.parametrize(
    ("pretrained", "message"), [(True, "declares no pretrained"), ("absent", "no weights file")]
)
def test_missing_weights_are_reported_before_any_data_is_read(pretrained, message):
    problems = Problems()
    Request(MODEL, splits(), parse_options({"pretrained": pretrained}), None, problems)
    with pytest.raises(PaddleCNNError, match=message):
        problems.report()
