"""Chooses the layer that a heat map is taken from, and lays its cells over the photo."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph
from paddlecnn.results import Prediction

SMALLEST_MAP = 4
_SMALLEST_OVERLAY = 320
_RAMP = np.array([(0, 0, 60), (30, 90, 255), (0, 220, 200), (255, 230, 0), (255, 30, 0)])


@dataclass(frozen=True, eq=False)
class Explanation:
    prediction: Prediction
    label: str
    """The class whose evidence is shown."""
    image: Image.Image = field(repr=False)
    heat: NDArray[np.float32] = field(repr=False)
    """From 0 to 1, for each pixel of `image`; all 0 if nothing speaks for the class."""

    def overlay(self) -> Image.Image:
        """The image under its heat map, enlarged if it is tiny."""
        stops = np.linspace(0, 1, len(_RAMP))
        colours = np.stack([np.interp(self.heat, stops, channel) for channel in _RAMP.T], axis=-1)
        blend = Image.blend(self.image, Image.fromarray(colours.astype(np.uint8)), 0.45)
        zoom = max(1, round(_SMALLEST_OVERLAY / max(blend.size)))
        return blend.resize((blend.width * zoom, blend.height * zoom), Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class Cells:
    """A layer's map, and how many input pixels apart its cells are, down and across."""

    layer: str
    step: tuple[int, int]


def last_map(graph: Graph) -> Cells:
    """The last map of at least 4x4 that the output is computed from."""
    maps = {IMAGES: Cells(IMAGES, (1, 1))}
    for node in graph.up_to(graph.output).nodes:
        sides = graph.shapes[node.name][1:]
        steps = [maps[name].step for name in node.inputs if name in maps]
        if steps and sides and min(sides) >= SMALLEST_MAP:
            down, across = node.op.stride if isinstance(node.op, ops.Window) else (1, 1)
            maps[node.name] = Cells(node.name, (steps[0][0] * down, steps[0][1] * across))
    if graph.is_nn_layer:
        raise PaddleCNNError(
            "A heat map needs a network that is made with the builder. An nn.Layer, or a PaddleX "
            "or PaddleClas export, hides its inner feature maps."
        )
    if len(maps) == 1:
        raise PaddleCNNError(
            f"A heat map needs a layer with a map of at least {SMALLEST_MAP}x{SMALLEST_MAP}, and "
            "this network has none. Train it with a larger --input."
        )
    return list(maps.values())[-1]


def spread(
    heat: NDArray[np.float32], cells: Cells, size: tuple[int, int], preprocessing: Preprocessing
) -> NDArray[np.float32]:
    """The cells' heat at each pixel of an image of this width and height, with a peak of 1."""
    seen, sides = np.array(preprocessing.input[1:]), np.array(size[::-1])
    ratios = seen / sides
    scale = {"stretch": ratios, "pad": ratios.min(), "crop": ratios.max()}[preprocessing.fit]
    scales = np.broadcast_to(scale, 2)
    cut = np.maximum(sides * scales - seen, 0) / 2
    mixes = []
    for axis in (0, 1):
        on_input = (np.arange(sides[axis]) + 0.5) * scales[axis] - cut[axis]
        # The map is centred on the input; after unpadded windows, it stops short of the edges.
        on_map = (on_input - seen[axis] / 2) / cells.step[axis] + (heat.shape[axis] - 1) / 2
        distance = np.clip(on_map, 0, heat.shape[axis] - 1)[:, None] - np.arange(heat.shape[axis])
        visible = (on_input >= 0) & (on_input <= seen[axis])
        mix = np.exp(-2 * distance**2)  # A bell, since straight lines would show the grid.
        mixes.append(mix / mix.sum(axis=1, keepdims=True) * visible[:, None])
    pixels = mixes[0] @ heat @ mixes[1].T
    return np.asarray(pixels / (pixels.max() or 1), np.float32)
