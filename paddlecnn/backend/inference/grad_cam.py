"""Grad-CAM (Selvaraju et al., 2017), as a static program on the plain lowering."""

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.lowering.plain import PlainLowering
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.runtime.versions import paddle_gradients
from paddlecnn.graph.graph import IMAGES, Graph, Weights
from paddlecnn.tasks import SINGLE_LABEL, Task


class GradCam:
    """Weighs each channel of a layer's map by how much a class's score grows with it."""

    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        layer: str,
        place: str = "cpu",
        task: Task = SINGLE_LABEL,
    ) -> None:
        self._session, self._task = Session(place), task
        self._session.write(weights)
        (self._classes,) = graph.shapes[graph.output]
        with self._session.building() as self._program:
            images = paddle.static.data(IMAGES, [1, *graph.input], "float32")
            images.stop_gradient = False  # Or a frozen layer's map would have no gradient.
            target = paddle.static.data("target", [1, self._classes], "float32")
            tensors = PlainLowering(graph, self._session).run(images)
            logits, maps = tensors[graph.output], tensors[layer]
            (gradient,) = paddle_gradients(logits, [maps], target)
            importance = paddle.mean(gradient, axis=[2, 3], keepdim=True)
            self._heat = paddle.nn.functional.relu(paddle.sum(importance * maps, axis=1))

    def __call__(self, image: NDArray[np.uint8], label: int) -> NDArray[np.float32]:
        """The evidence for a class at each cell of the map, for one C x H x W image."""
        target = self._task.evidence(label, self._classes)[None]
        feed = {IMAGES: np.asarray(image[None] / 255, np.float32), "target": target}
        return np.asarray(self._session.run(self._program, feed, [self._heat])[0][0])
