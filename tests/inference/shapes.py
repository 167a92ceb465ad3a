"""Images with one shape in a known corner, and a network that can learn them in seconds."""

import numpy as np
from PIL import Image, ImageDraw

from paddlecnn.plugin import model

CLASSES = ("cross", "disc", "frame")
SIDE = 32


def draw_shapes(count, seed):
    """N x H x W x 3 images, their labels, and their corners as (lower, right)."""
    random = np.random.default_rng(seed)
    labels, corners = np.arange(count) % 3, random.integers(2, size=(count, 2))
    images = []
    for label, corner in zip(labels, corners, strict=True):
        image = Image.fromarray(random.integers(90, size=(SIDE, SIDE, 3), dtype="u1"))
        top, left = (corner * SIDE // 2 + random.integers(1, 6, size=2)).tolist()
        box, pen = (left, top, left + 9, top + 9), ImageDraw.Draw(image)
        colour = tuple(random.integers(150, 256, size=3).tolist())
        if CLASSES[label] == "cross":
            pen.line(box, colour, 2)
            pen.line((left, top + 9, left + 9, top), colour, 2)
        elif CLASSES[label] == "disc":
            pen.ellipse(box, colour)
        else:
            pen.rectangle(box, outline=colour, width=2)
        images.append(np.asarray(image))
    return np.stack(images), labels, corners


@model(input=(3, SIDE, SIDE))
def shape_finder(net, x, classes):
    for width, stride in ((12, 2), (24, 2), (24, 1)):
        x = net.relu(net.batch_norm(net.conv(x, width, 3, stride=stride, padding=1, bias=False)))
    return net.linear(net.global_avg_pool(x), classes)
