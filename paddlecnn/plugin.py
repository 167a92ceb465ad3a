"""The public API for plugins. The built-in ones use nothing else."""

from paddlecnn.callbacks import Callback, RunInfo
from paddlecnn.data.archives import check_zip, open_plain, reading, unpacked
from paddlecnn.data.dataset import Dataset, Recognition, Sample, listed, reader
from paddlecnn.data.downloads import Published
from paddlecnn.data.files import is_image_name, list_folder, walk_images
from paddlecnn.data.from_arrays import dataset_from_arrays
from paddlecnn.data.tree import FileTree
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.builder import Net, Tensor
from paddlecnn.graph.declarations import Pretrained, Tutorial, model
from paddlecnn.graph.inits import Constant, Glorot, He, Identity, Init, Normal, Whitening
from paddlecnn.graph.ops import ShapeError
from paddlecnn.plurals import counted
from paddlecnn.results import EpochMetrics, Evaluation, StepMetrics
from paddlecnn.system import cache_folder

__all__ = [
    "Callback",
    "Constant",
    "Dataset",
    "EpochMetrics",
    "Evaluation",
    "FileTree",
    "Glorot",
    "He",
    "Identity",
    "Init",
    "Net",
    "Normal",
    "PaddleCNNError",
    "Pretrained",
    "Published",
    "Recognition",
    "RunInfo",
    "Sample",
    "ShapeError",
    "StepMetrics",
    "Tensor",
    "Tutorial",
    "Whitening",
    "cache_folder",
    "check_zip",
    "counted",
    "dataset_from_arrays",
    "is_image_name",
    "list_folder",
    "listed",
    "model",
    "open_plain",
    "reader",
    "reading",
    "unpacked",
    "walk_images",
]
