"""Runs a PaddleX or PaddleClas export in the place of a model directory."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from paddlecnn.choices import Precision
from paddlecnn.data.record import DataRecord
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights
from paddlecnn.graph.ops import format_shape
from paddlecnn.inference.engine import Engine, Images, Probabilities, Runner
from paddlecnn.inference.paddlex.config import read_config
from paddlecnn.store.limits import check_graph
from paddlecnn.store.model_dir import FORMAT_VERSION, ModelRecord


class PaddleXEngine(Engine):
    """The export has a program and no graph, so its record describes one opaque layer.

    Only the program can tell the number of classes, so Paddle starts at once.
    """

    def __init__(
        self, config_file: Path, place: str, notify: Callable[[str], None], precision: Precision
    ) -> None:
        self._folder, self._config = config_file.parent, read_config(config_file)
        shape = self._config.preprocessing.input
        check_graph(_opaque_graph(shape, classes=1))
        self._file = _checked_program(self._folder)
        self._on_cpu, output = self._start("cpu")
        self._sample_output = output
        if output.ndim != 2 or output.min() < 0 or not np.allclose(output.sum(1), 1, atol=1e-3):
            raise PaddleCNNError(
                f"{self._file} does not give one probability for each class. paddlecnn opens only "
                "single-label classifiers that were exported with their softmax."
            )
        classes = _class_names(self._config.labels, output.shape[1], config_file)
        self.record = ModelRecord(
            format_version=FORMAT_VERSION,
            classes=classes,
            preprocessing=self._config.preprocessing,
            temperature=1.0,
            mirror_views=False,
            data=DataRecord(reader="PaddleX or PaddleClas"),
            provenance={},
            checksums={},
            graph=_opaque_graph(shape, len(classes)),
        )
        super().__init__(self._folder, self.record, place, notify, precision)

    @cached_property
    def saved(self) -> Runner:
        if self.place == "cpu":
            return self._on_cpu
        on_card, output = self._start(self.place)
        if np.allclose(output, self._sample_output, atol=1e-3):
            return on_card
        problem = f"{self._file} gives other answers on {self.place} than on the CPU."
        if self._place != "auto":
            raise PaddleCNNError(f"{problem} Run it with --place cpu.")
        self._notify(f"{problem} Using the CPU.")
        self.place = "cpu"
        return self._on_cpu

    def weights(self) -> Weights:
        raise PaddleCNNError(
            f"{self._folder} is a PaddleX or PaddleClas export, which only `infer`, `eval` and "
            "`serve` can use. Give a folder that `paddlecnn train` wrote."
        )

    def _start(self, place: str) -> tuple[Runner, Probabilities]:
        """What runs the program on a place, and its output for two generated images."""
        from paddlecnn.backend.inference.predictor import Predictor
        from paddlecnn.backend.inference.samples import sample_images

        def run(images: Images) -> Probabilities:
            pixels = images if images.dtype == np.uint8 else images * np.float32(255)
            return predictor(pixels * self._config.scale + self._config.shift)

        shape = self._config.preprocessing.input
        try:
            predictor = Predictor(self._file, place)
            return run, run(sample_images(shape, 2))
        except PaddleCNNError:
            raise
        except Exception as error:  # Paddle raises many kinds, with pages of its own stack.
            raise PaddleCNNError(
                f"{self._file} does not run on {format_shape(shape)} images on {place} "
                f"({type(error).__name__}). It may be damaged, need a newer Paddle, or not belong "
                "with the settings beside it."
            ) from error


def _opaque_graph(shape: tuple[int, int, int], classes: int) -> Graph:
    return Graph(shape, (Node("program", ops.Layer("PaddleX export", {}, classes), (IMAGES,)),))


def _checked_program(folder: Path) -> Path:
    from paddlecnn.backend.inference.allowed_ops import readable, unlisted_ops
    from paddlecnn.backend.inference.parameter_file import is_whole

    names = ("inference.json", "inference.pdmodel")
    programs = [folder / name for name in names if (folder / name).is_file()]
    if not programs:
        raise PaddleCNNError(f"{folder} has no {' or '.join(names)}. Copy the whole export.")
    if not is_whole(parameters := folder / "inference.pdiparams"):
        raise PaddleCNNError(f"{parameters} is damaged or cut short. Get a fresh copy.")
    program = next(filter(readable, programs), None)
    if program is None:
        raise PaddleCNNError(
            f"{programs[0]} is in Paddle 3's format, and Paddle 2 is installed. Upgrade Paddle."
        )
    if unlisted := unlisted_ops(program):
        raise PaddleCNNError(
            f"{program} has ops that paddlecnn does not run ({', '.join(unlisted[:5])}). "
            "Run this model with PaddleX or PaddleClas."
        )
    return program


def _class_names(labels: list[str], count: int, config_file: Path) -> tuple[str, ...]:
    if not labels:
        return tuple(map(str, range(count)))
    if len(labels) != count:
        raise PaddleCNNError(
            f"{config_file} names {len(labels):,} classes, and the model has {count:,}. "
            "Put the model's own class names in its label_list."
        )
    uses = Counter(labels)  # ImageNet has two classes named "crane".
    return tuple(name if uses[name] == 1 else f"{name} ({i})" for i, name in enumerate(labels))
