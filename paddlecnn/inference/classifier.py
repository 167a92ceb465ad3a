"""A trained model, ready to classify images in the caller's own process."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.backend.runtime.devices import check_place_name
from paddlecnn.backend.runtime.locking import PADDLE_LOCK
from paddlecnn.data.dataset import Source, listed
from paddlecnn.data.images.decoding import BadImage, decode, open_image
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.ops import format_shape
from paddlecnn.inference.engine import Engine, Images, Probabilities
from paddlecnn.inference.heatmap import Explanation, last_map, spread
from paddlecnn.inference.streaming import batch_size, decoding
from paddlecnn.results import Prediction
from paddlecnn.store.model_dir import check_weights, read_record

if TYPE_CHECKING:
    from paddlecnn.backend.inference.grad_cam import GradCam

Notify = Callable[[str], None]
_PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(np.float32))
_warn: Notify = logging.getLogger("paddlecnn").warning


class Classifier:
    """Made by `load`. Threads may share one; their calls take turns."""

    def __init__(self, folder: Path, place: str, mirror_views: bool | None, notify: Notify) -> None:
        check_place_name(place)
        self.folder = folder
        self.record = read_record(folder)
        check_weights(folder, self.record)
        self.classes = list(self.record.classes)
        self.preprocessing = self.record.preprocessing
        self.mirror_views = self.record.mirror_views if mirror_views is None else mirror_views
        self.engine = Engine(folder.absolute(), self.record, place, notify)

    def __repr__(self) -> str:
        shape = format_shape(self.preprocessing.input)
        return f"<Classifier {str(self.folder)!r}: {shape} images, {len(self.classes)} classes>"

    @overload
    def predict(self, images: str | Path | bytes | Image.Image) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: NDArray[Any]) -> Any: ...
    @overload
    def predict(self, images: Iterable[Source]) -> list[Prediction]: ...
    def predict(self, images: Any) -> Prediction | list[Prediction]:
        """Classify a path, a file's bytes, a Pillow image or an array; or several of them.

        Several are a list, any other iterable, or an array of four axes. They give a list.
        """
        if isinstance(images, np.ndarray) and self._is_network_input(images):
            return [self._prediction(row) for row in self.probabilities(images)]
        if _is_one_image(images):
            pixels = decode(images, self.preprocessing)
            return self._prediction(self.probabilities(pixels[None])[0])
        predictions = []
        for result in self.predict_each(list(images)):
            if isinstance(result, BadImage):
                raise result
            predictions.append(result)
        return predictions

    def predict_each(self, sources: Sequence[Source]) -> Iterator[Prediction | BadImage]:
        """Each image's prediction, or what is wrong with it: in order, and in bounded memory."""
        # Paddle's start-up sets environment variables and libjpeg reads them. In two threads at
        # once, that can crash the C library.
        with PADDLE_LOCK:
            import_module("paddlecnn.backend.runtime.startup")
        with decoding(sources, self.preprocessing) as batches:
            with PADDLE_LOCK:  # This is set up while the first images are decoded.
                self.engine.runner(len(sources))
            for batch in batches:
                good = [pixels for pixels in batch if not isinstance(pixels, BadImage)]
                rows = iter(self.probabilities(np.stack(good), len(sources)) if good else ())
                for item in batch:
                    yield item if isinstance(item, BadImage) else self._prediction(next(rows))

    def prepare(self, count: int = 1) -> None:
        """Start Paddle and build its program now, and not at the first call with so many."""
        size = min(count, batch_size(self.preprocessing))
        with PADDLE_LOCK:
            self.engine.runner(count)(np.zeros((size, *self.preprocessing.input), np.uint8))

    def probabilities(self, images: Images, total: int = 0) -> Probabilities:
        """A row for each NCHW image of the network's own size: uint8, or float32 in 0..1.

        `total` is the size of the whole job, if this is a part of one.
        """
        if images.shape[1:] != self.preprocessing.input or images.dtype not in _PIXEL_TYPES:
            raise UsageError(
                f"This model takes uint8 or float32 Nx{format_shape(self.preprocessing.input)}, "
                f"not {images.dtype} {format_shape(images.shape)}. `predict` takes any image."
            )
        if not len(images):
            return np.empty((0, len(self.classes)), np.float32)
        with PADDLE_LOCK:
            run = self.engine.runner(max(total, len(images)))
            rows = run(images)
            if self.mirror_views:
                rows = (rows + run(np.ascontiguousarray(images[..., ::-1]))) / 2
        if not np.isfinite(rows).all():
            raise PaddleCNNError(
                f"The model in {self.folder} gives NaN. Unless the input has NaN in it, the "
                "training diverged: train again with a lower --lr."
            )
        return rows

    def explain(self, image: Source, label: str | None = None) -> Explanation:
        """Where the evidence for a class lies (Grad-CAM); by default, for the predicted one."""
        cells = last_map(self.record.graph)
        if label is not None and label not in self.classes:
            raise UsageError(f"The model has no class '{label}'; it knows {listed(self.classes)}.")
        pixels = decode(image, self.preprocessing)
        prediction = self._prediction(self.probabilities(pixels[None])[0])
        label = prediction.label if label is None else label
        with PADDLE_LOCK:
            heat = self._grad_cam(pixels, self.classes.index(label))
        shown = open_image(image, self.preprocessing, longest=640)
        return Explanation(
            prediction, label, shown, spread(heat, cells, shown.size, self.preprocessing)
        )

    @cached_property
    def _grad_cam(self) -> "GradCam":
        from paddlecnn.backend.inference.grad_cam import GradCam

        graph = self.record.graph
        return GradCam(graph, self.engine.weights(), last_map(graph).layer, self.engine.place)

    def _prediction(self, row: Probabilities) -> Prediction:
        return Prediction(self.record.classes, row)

    def _is_network_input(self, array: NDArray[Any]) -> bool:
        return array.dtype == np.uint8 and array.shape[1:] == self.preprocessing.input


def _is_one_image(images: object) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim != 4
    return isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable)


def load(
    folder: str | os.PathLike[str],
    place: str = "auto",
    *,
    mirror_views: bool | None = None,
    notify: Notify = _warn,
) -> Classifier:
    """Open and check a model directory. Paddle starts at the first prediction.

    `mirror_views` averages each image with its mirror image; None does as the training run did.
    """
    return Classifier(Path(folder).expanduser(), place, mirror_views, notify)
