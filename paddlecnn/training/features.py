"""The features that frozen layers compute, cached on disk like decoded images."""

import hashlib
import uuid
import zlib
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn import __version__
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.inference.choice import Workload
from paddlecnn.backend.inference.engines import Runner, fastest_forward
from paddlecnn.data.hashing import Hashes, row_hashes
from paddlecnn.data.image_set import ImageSet, Indices
from paddlecnn.data.parallel import prefetched
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.store.files import read_tensors, write_tensors
from paddlecnn.system import cache_folder
from paddlecnn.tasks import Floats
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.preflight import check_features

CHUNK = 32
"""Images between two reports of progress. The engines' batch sizes divide it."""
FILE_ROWS = 512


class FeatureCache:
    """One backbone's features, under the hash of each image's pixels.

    Files are only ever added, so runs may share the cache without a lock.
    """

    def __init__(self, graph: Graph, weights: Weights, setting: str) -> None:
        digest = hashlib.sha256(msgspec.json.encode([graph, setting, __version__]))
        for name in graph.parameters:
            digest.update(np.ascontiguousarray(weights[name]).data)
        self._folder = cache_folder() / "features" / digest.hexdigest()[:16]

    def fill(self, keys: Hashes, features: Floats) -> NDArray[np.bool_]:
        """Copy the known rows into `features`, and say which they are."""
        found = np.zeros(len(keys), np.bool_)
        for path in sorted(self._folder.glob("*.safetensors")):
            with suppress(PaddleCNNError, OSError, KeyError):  # Its rows are then computed again.
                stored = read_tensors(path, ["keys"])[0]["keys"].view(np.uint64)
                if not (wanted := np.isin(keys, stored) & ~found).any():
                    continue
                tensors, metadata = read_tensors(path)
                if metadata["crc32"] == _crc(stored, tensors["features"]):
                    features[wanted] = tensors["features"][np.searchsorted(stored, keys[wanted])]
                    found |= wanted
        return found

    def add(self, keys: Hashes, features: Floats) -> None:
        keys, first = np.unique(keys, return_index=True)
        rows: Floats = features[first]
        with suppress(OSError):  # A run needs no cache.
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"{uuid.uuid4().hex}.safetensors"
            write_tensors(path, {"keys": keys, "features": rows}, {"crc32": _crc(keys, rows)})


class FeatureExtractor:
    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        options: TrainOptions,
        place: str,
        notify: Callable[[str], None],
    ) -> None:
        self.graph, self._options, self._place, self._notify = graph, options, place, notify
        self._weights = {name: weights[name] for name in graph.parameters}
        self._cache = FeatureCache(graph, weights, f"{place[:3]} {options.lowering}")
        self._pending = 0

    def look_up(self, images: ImageSet, flipped: bool = False) -> "Features":
        """The images' features as far as the cache has them. `Features.compute` adds the rest."""
        features = Features(self, images, flipped)
        features.known = self._cache.fill(features.keys, features.values)
        self._pending += features.missing
        return features

    def run(self, pixels: NDArray[np.uint8]) -> Floats:
        if "_engine" not in vars(self):
            check_features(pixels[:4], self._place, self.graph, self._weights)
        return self._engine(pixels)

    def keep(self, keys: Hashes, features: Floats) -> None:
        if len(keys):
            self._cache.add(keys, features)

    def release(self) -> None:
        """Free the engine's memory until it is next needed."""
        vars(self).pop("_engine", None)

    @cached_property
    def _engine(self) -> Runner:
        options, place = self._options, self._place
        if place != "cpu" or options.lowering == "plain":
            limit = options.batch_size
            return Forward(self.graph, self._weights, place, options.lowering, gpu_limit=limit)
        return fastest_forward(self.graph, self._weights, Workload(self._pending), self._notify)


class Features:
    """A row of features for each image of a set."""

    def __init__(self, extractor: FeatureExtractor, images: ImageSet, flipped: bool) -> None:
        self._extractor, self._images, self._step = extractor, images, -1 if flipped else 1
        self.keys = np.zeros(len(images), np.uint64)
        for rows in _chunks(np.arange(len(images))):
            self.keys[rows] = row_hashes(self._pixels(rows))
        (width,) = extractor.graph.shapes[extractor.graph.output]
        self.values = np.zeros((len(images), width), np.float32)
        self.known = np.zeros(len(images), np.bool_)

    @property
    def missing(self) -> int:
        return int((~self.known).sum())

    def compute(self, order: Indices | None = None) -> Generator[int, None, None]:
        """Compute the missing rows, and yield each chunk's count. The caller may stop early."""
        todo = np.flatnonzero(~self.known) if order is None else order[~self.known[order]]
        chunks, kept, done = _chunks(todo), 0, 0
        try:
            with closing(prefetched(self._pixels, chunks)) as batches:
                for rows, pixels in zip(chunks, batches, strict=True):
                    self.values[rows], self.known[rows] = self._extractor.run(pixels), True
                    done += len(rows)
                    if done - kept >= FILE_ROWS:
                        kept = self._keep(todo[:done], kept)
                    yield len(rows)
        finally:
            self._keep(todo[:done], kept)

    def _keep(self, computed: Indices, kept: int) -> int:
        self._extractor.keep(self.keys[computed[kept:]], self.values[computed[kept:]])
        return len(computed)

    def _pixels(self, rows: Indices) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self._images.take(rows)[..., :: self._step])


def _chunks(rows: Indices) -> list[Indices]:
    return [rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK)]


def _crc(keys: Hashes, features: Floats) -> str:
    return f"{zlib.crc32(features.data, zlib.crc32(keys.data)):08x}"
