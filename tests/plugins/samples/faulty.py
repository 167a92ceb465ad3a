"""A plugin for each conformance check, named after the promise that it breaks."""

import itertools

import numpy as np

from paddlecnn.plugin import Constant, Dataset, Sample, model, reader

SMALL = (1, 8, 8)
calls = itertools.count(1)


@model(input=SMALL)
def builds_the_same_graph_twice(net, images, num_classes):
    return net.linear(net.flatten(images), num_classes, name=f"head{next(calls)}")


@model(input=SMALL)
def honours_the_class_count(net, images, num_classes):
    return net.linear(net.flatten(images), 4)


@model(input=SMALL)
def gives_every_parameter_a_gradient(net, images, num_classes):
    return net.linear(net.flatten(images + net.conv(images, 1, 1) * 0), num_classes)


@model(input=SMALL)
def fits_one_batch(net, images, num_classes):
    return net.linear(net.flatten(images * 0 + 1), num_classes)


@model(input=SMALL)
def agrees_between_lowerings(net, images, num_classes):
    # A batch norm of nearly equal large numbers keeps little but their rounding errors.
    x = net.batch_norm(net.conv(images + 3e6, 4, 3, init=Constant(0.3)))
    return net.linear(net.flatten(x), num_classes)


def _layer(change):
    """A dense Layer that passes its pixels through `change` first."""

    @model(input=SMALL, layer=True)
    def make(input, num_classes):
        import paddle

        class Dense(paddle.nn.Linear):
            def forward(self, x):
                return super().forward(change(paddle, x.flatten(1) - 0.5))

        return Dense(64, num_classes)

    return make


evaluates_the_same_whatever_the_batch = _layer(lambda paddle, x: x - x.mean(axis=0, keepdim=True))
survives_saving = _layer(lambda paddle, x: paddle.cumsum(x, axis=1))
differs_in_dynamic_mode = _layer(lambda paddle, x: x * (2 if paddle.in_dynamic_mode() else 1))
counts_the_batch = _layer(lambda paddle, x: x.reshape([x.shape[0], -1]))


def _samples(labels, shape=(8, 8)):
    return [Sample(np.full(shape, n, np.uint8), label, str(n)) for n, label in enumerate(labels)]


def gives_valid_images():
    return Dataset(["a", "b"], {"train": _samples([0, 1], shape=(8, 8, 7))})


def gives_valid_labels():
    return Dataset(["a", "b"], {"train": _samples([1, 2])})


def repeats_itself():
    first = next(calls) % 2
    return Dataset(["a", "b"], {"train": _samples([first, 1 - first])})


def has_the_same_classes_in_all_splits():
    return Dataset(["a", "b", "c"], {"train": _samples([0, 1]), "test": _samples([1, 2])})


@reader(recognises=lambda path: True)
def recognises_its_own_data():
    return Dataset(["a", "b"], {"train": _samples([0, 1])})


def needs_data(path):
    return Dataset(["a", "b"], {"train": _samples([0, 1])})
