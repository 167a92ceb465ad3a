"""Draws a graph's initial weights."""

from dataclasses import dataclass
from math import prod, sqrt
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Parameter, Weights
from paddlecnn.graph.inits import Constant, Glorot, He, Identity, Init, Normal, Whitening

Array = NDArray[np.float32]
MOST_PATCHES = 200_000


@dataclass(frozen=True)
class Defaults:
    """For the layers that name no `init` of their own."""

    conv: Init = He()  # noqa: RUF009  # Frozen, so it is safe to share.
    linear: Init = He()  # noqa: RUF009
    head: Init = Glorot()  # noqa: RUF009
    bias: Init = Constant(0.0)  # noqa: RUF009


def initial_weights(
    graph: Graph,
    seed: int,
    images: NDArray[np.uint8] | None = None,
    defaults: Defaults | None = None,
    given: Weights | None = None,
) -> Weights:
    """Each parameter not `given` depends on the seed and its own name. Whitening needs `images`."""
    weights = dict(given or {})
    for name, parameter in graph.parameters.items():
        if name in weights:
            continue
        random = np.random.default_rng([seed, crc32(name.encode())])
        init = _init_of(parameter, graph, defaults or Defaults())
        if isinstance(init, Whitening):
            sample = random.integers(0, 256, (64, *graph.input)) if images is None else images
            weights[name] = _whitening(parameter, graph, np.divide(sample, 255, dtype=np.float32))
        else:
            weights[name] = _draw(init, parameter.shape, random)
    return weights


def _init_of(parameter: Parameter, graph: Graph, defaults: Defaults) -> Init:
    node = parameter.node
    if parameter.role == "weight" and node.init is not None:
        return node.init
    if not isinstance(node.op, ops.Conv | ops.Linear):
        return Constant(1.0 if parameter.role in ("weight", "running_var") else 0.0)
    if parameter.role == "bias":
        return defaults.bias
    if isinstance(node.op, ops.Conv):
        return defaults.conv
    return defaults.head if node is graph.head else defaults.linear


def _draw(init: Init, shape: ops.Shape, random: np.random.Generator) -> Array:
    fan_in, fan_out = prod(shape[1:]), shape[0] * prod(shape[2:])

    def uniform(limit: float) -> Array:
        return (random.random(shape, np.float32) * 2 - 1) * np.float32(limit)

    match init:
        case Constant(value=value):
            return np.full(shape, value, np.float32)
        case He():
            return _draw(Normal(sqrt(2 / fan_in)), shape, random)
        case Glorot():
            return uniform(sqrt(6 / (fan_in + fan_out)))
        case Normal(deviation=deviation, truncated=truncated):
            values = random.standard_normal(shape, np.float32)
            while truncated and (far := np.abs(values) > 2).any():
                values[far] = random.standard_normal(int(far.sum()), np.float32)
            return values * np.float32(deviation)
        case Identity() if len(shape) > 1:
            values, passed = uniform(sqrt(1 / fan_in)), np.arange(min(shape[:2]))
            values[passed] = 0
            centre = shape[2] // 2 * shape[3] + shape[3] // 2 if len(shape) == 4 else 0
            values.reshape(*shape[:2], -1)[passed, passed, centre] = 1
            return values
    raise PaddleCNNError(f"{init} cannot draw a parameter of shape {ops.format_shape(shape)}.")


def _whitening(parameter: Parameter, graph: Graph, images: Array) -> Array:
    """The eigenvectors of the patches' second moments, strongest first, scaled to unit output."""
    node, (filters, *patch) = parameter.node, parameter.shape
    nodes = graph.up_to(node.inputs[0]).nodes if node.inputs != (IMAGES,) else ()
    for before in nodes:
        if isinstance(before.op, ops.Affine):
            scale, shift = np.reshape([before.op.scale, before.op.shift], (2, -1, 1, 1))
            images = (images * scale + shift).astype(np.float32)
    on_images = all(isinstance(before.op, ops.Affine) for before in nodes)
    if not on_images or len(patch) != 3 or patch[0] != graph.input[0] or filters > 2 * prod(patch):
        raise PaddleCNNError(
            f"Layer '{node.name}': Whitening is for a convolution on the images themselves, "
            "with at most two filters for each value of a patch."
        )
    images = images[: max(1, MOST_PATCHES // prod(graph.input[1:]))]
    patches = np.lib.stride_tricks.sliding_window_view(images, patch, axis=(1, 2, 3))
    patches = patches.reshape(-1, prod(patch)).astype(np.float64)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    scaled = (directions / np.sqrt(variances + 5e-4)).T[::-1]
    pairs = np.concatenate([scaled[: (filters + 1) // 2], -scaled[: filters // 2]])
    return np.asarray(pairs.reshape(parameter.shape), np.float32)
