"""A trained model, ready to classify images in the caller's own process."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.backend.runtime.devices import check_place_name
from paddlecnn.backend.runtime.locking import PADDLE_LOCK
from paddlecnn.choices import Precision
from paddlecnn.data.arrays import is_batch, whole_pixels
from paddlecnn.data.dataset import Source, listed
from paddlecnn.data.images.decoding import BadImage, decode, open_image
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.ops import format_shape
from paddlecnn.inference.engine import Engine, Images, Outputs, Probabilities
from paddlecnn.inference.heatmap import Explanation, last_map, spread
from paddlecnn.inference.streaming import Batch, batch_size, decoding
from paddlecnn.results import Prediction
from paddlecnn.store.foreign import paddlex_config_file
from paddlecnn.store.model_dir import ModelRecord, check_weights, read_record

if TYPE_CHECKING:
    from paddlecnn.backend.inference.grad_cam import GradCam

Notify = Callable[[str], None]
_PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(np.float32))
_warn: Notify = logging.getLogger("paddlecnn").warning


class Classifier:
    """Made by `load`. Threads may share one; their calls take turns."""

    def __init__(
        self,
        folder: Path,
        place: str,
        mirror_views: bool | None,
        notify: Notify,
        precision: Precision = "float32",
    ) -> None:
        check_place_name(place)
        if precision not in get_args(Precision):
            raise UsageError(f"The precision is float32 or bfloat16, not {precision!r}.")
        self.folder = folder
        self.record, self.engine = _open(folder, place, notify, precision)
        self.classes = list(self.record.classes)
        self.multi_label = not self.record.decision.exclusive
        self.preprocessing = self.record.preprocessing
        self.mirror_views = self.record.mirror_views if mirror_views is None else mirror_views
        self._predicts_from_embeddings = bool(self.record.unsure and self.record.unsure.class_means)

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

        Several are a list, any other iterable, or an array of four axes. They give a list. So does
        an N x H x W array of grey images, though to a colour model 3 x H x W is one image.
        """
        if isinstance(images, np.ndarray) and self._is_network_input(images):
            return self.predict_batch(images)
        if isinstance(images, np.ndarray) and is_batch(images, self.preprocessing.input[0]):
            with suppress(ValueError):  # Decoding says what is wrong with them.
                images = whole_pixels(images, self.preprocessing.window)  # One scale for them all.
        elif _is_one_image(images):
            pixels = decode(images, self.preprocessing)
            return self.predict_batch(pixels[None])[0]
        predictions = []
        for result in self.predict_each(list(images)):
            if isinstance(result, BadImage):
                raise result
            predictions.append(result)
        return predictions

    def predict_each(self, sources: Sequence[Source]) -> Iterator[Prediction | BadImage]:
        """Each image's prediction, or what is wrong with it: in order, and in bounded memory."""
        with self._decoding(sources, self._predicts_from_embeddings) as batches:
            for batch in batches:
                good = [pixels for pixels in batch if not isinstance(pixels, BadImage)]
                rows = iter(self.predict_batch(np.stack(good), len(sources)) if good else ())
                for item in batch:
                    yield item if isinstance(item, BadImage) else next(rows)

    def predict_batch(self, images: Images, total: int = 0) -> list[Prediction]:
        """A prediction for each image. The arguments are those of `probabilities`."""
        outputs = self._run(images, total, self._predicts_from_embeddings)
        unsure = [False] * len(images)
        if rule := self.record.unsure:
            unsure = rule.judge(self.record.graph, *outputs)
        rows = zip(outputs.probabilities, unsure, strict=True)
        task = self.record.decision
        return [task.prediction(self.record.classes, *row) for row in rows]

    def prepare(self, count: int = 1) -> None:
        """Start Paddle and build its program now, and not at the first call with so many."""
        size = min(count, batch_size(self.preprocessing))
        self.predict_batch(np.zeros((size, *self.preprocessing.input), np.uint8), count)

    def probabilities(self, images: Images, total: int = 0) -> Probabilities:
        """A row for each NCHW image of the network's own size: uint8, or float32 in 0..1.

        `total` is the size of the whole job, if this is a part of one.
        """
        return self._run(images, total, embeddings=False).probabilities

    def embed(self, images: "Source | Iterable[Source]") -> NDArray[np.float32]:
        """The vector from which the network's last linear layer classifies each image.

        Similar images have similar vectors, so these suit search and clustering.

        Args:
            images: One image or several, in any form that `predict` takes.

        Returns:
            A vector for one image, or a matrix with a row for each of several.

        Example:
            a, b = model.embed(["cat.jpg", "kitten.jpg"])
            similarity = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
        """
        graph = self.record.graph
        if graph.head is None:
            raise PaddleCNNError(
                f"The model in {self.folder} has no embeddings. They need a network that is made "
                "with the builder and has a linear layer; an nn.Layer hides its inner layers."
            )

        def embed_batch(batch: Images, total: int = 0) -> NDArray[np.float32]:
            return np.array(self._run(batch, total, embeddings=True).embeddings)

        if isinstance(images, np.ndarray) and self._is_network_input(images) and len(images):
            return embed_batch(images)
        if _is_one_image(images):
            return np.asarray(
                embed_batch(decode(cast(Source, images), self.preprocessing)[None])[0]
            )
        sources = list(cast(Iterable[Source], images))
        rows = [np.empty((0, *graph.input_shapes(graph.head)[0]), np.float32)]
        with self._decoding(sources, embeddings=True) as batches:
            for batch in batches:
                for item in batch:
                    if isinstance(item, BadImage):
                        raise item
                rows.append(embed_batch(np.array(batch), len(sources)))
        return np.concatenate(rows)

    @contextmanager
    def _decoding(self, sources: Sequence[Source], embeddings: bool) -> Iterator[Iterator[Batch]]:
        # Paddle's start-up sets environment variables and libjpeg reads them. In two threads at
        # once, that can crash the C library.
        with PADDLE_LOCK:
            import_module("paddlecnn.backend.runtime.startup")
        with decoding(sources, self.preprocessing) as batches:
            with PADDLE_LOCK:  # This is set up while the first images are decoded.
                self.engine.runner(len(sources), embeddings=embeddings)
            yield batches

    def _run(self, images: Images, total: int, embeddings: bool) -> Outputs:
        """With flipped views, the embeddings are still those of the images as they are."""
        if images.shape[1:] != self.preprocessing.input or images.dtype not in _PIXEL_TYPES:
            raise UsageError(
                f"This model takes uint8 or float32 Nx{format_shape(self.preprocessing.input)}, "
                f"not {images.dtype} {format_shape(images.shape)}. `predict` takes any image."
            )
        if not len(images):
            return Outputs(np.empty((0, len(self.classes)), np.float32))
        with PADDLE_LOCK:
            classify = self.engine.runner(max(total, len(images)), images.dtype, embeddings)
            rows, vectors = classify(images)
            if self.mirror_views:
                rows = (rows + classify(np.ascontiguousarray(images[..., ::-1])).probabilities) / 2
        if not np.isfinite(rows).all():
            raise PaddleCNNError(
                f"The model in {self.folder} gives NaN. Unless the input has NaN in it, the "
                "training diverged: train again with a lower --lr."
            )
        return Outputs(rows, vectors)

    def explain(self, image: Source, label: str | None = None) -> Explanation:
        """Where the evidence for a class lies (Grad-CAM); by default, for the predicted one."""
        last_map(self.record.graph)  # A model that has no heat map says so before any decoding.
        if label is not None and label not in self.classes:
            raise UsageError(f"The model has no class '{label}'; it knows {listed(self.classes)}.")
        return self.explain_decoded(*self.decode_to_explain(image), label)

    def decode_to_explain(self, image: Source) -> tuple[NDArray[np.uint8], Image.Image]:
        """The network's input and the image to show. The server does this on other threads."""
        return decode(image, self.preprocessing), open_image(image, self.preprocessing, longest=640)

    def explain_decoded(
        self, pixels: NDArray[np.uint8], shown: Image.Image, label: str | None = None
    ) -> Explanation:
        """The rest of `explain`, for what `decode_to_explain` gave."""
        (prediction,) = self.predict_batch(pixels[None])
        label = prediction.label if label is None else label
        with PADDLE_LOCK:
            heat = self._grad_cam(pixels, self.classes.index(label))
        cells = last_map(self.record.graph)
        return Explanation(
            prediction, label, shown, spread(heat, cells, shown.size, self.preprocessing)
        )

    @cached_property
    def _grad_cam(self) -> "GradCam":
        from paddlecnn.backend.inference.grad_cam import GradCam

        graph, task = self.record.graph, self.record.decision
        return GradCam(graph, self.engine.weights(), last_map(graph).layer, self.engine.place, task)

    def _is_network_input(self, array: NDArray[Any]) -> bool:
        return array.dtype == np.uint8 and array.shape[1:] == self.preprocessing.input


def _open(
    folder: Path, place: str, notify: Notify, precision: Precision
) -> tuple[ModelRecord, Engine]:
    if config_file := paddlex_config_file(folder):
        from paddlecnn.inference.paddlex.engine import PaddleXEngine

        with PADDLE_LOCK:
            engine = PaddleXEngine(config_file, place, notify, precision)
        return engine.record, engine
    record = read_record(folder)
    check_weights(folder, record)
    return record, Engine(folder.absolute(), record, place, notify, precision)


def _is_one_image(images: object) -> bool:
    single = (str, bytes, os.PathLike, np.ndarray)
    return isinstance(images, single) or not isinstance(images, Iterable)


def load(
    folder: str | os.PathLike[str],
    place: str = "auto",
    *,
    mirror_views: bool | None = None,
    precision: Precision = "float32",
    notify: Notify = _warn,
) -> Classifier:
    """Open and check a model directory. Paddle starts at the first prediction.

    `mirror_views` averages each image with its flipped copy; None does as the training run did.
    `precision="bfloat16"` is up to twice as fast on processors that have it, and less exact.
    """
    return Classifier(Path(folder).expanduser(), place, mirror_views, notify, precision)
