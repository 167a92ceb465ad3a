"""The public API for model and reader plugins. The built-in ones use nothing else."""

from paddlecnn.data.dataset import Dataset, Sample, dataset_from_arrays, reader
from paddlecnn.data.downloads import Published
from paddlecnn.data.files import is_image_name, list_folder, walk_images
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.builder import Net, Tensor
from paddlecnn.graph.declarations import Pretrained, Tutorial, model
from paddlecnn.graph.inits import Constant, Glorot, He, Identity, Init, Normal, Whitening
from paddlecnn.system import cache_folder

__all__ = [
    "Constant",
    "Dataset",
    "Glorot",
    "He",
    "Identity",
    "Init",
    "Net",
    "Normal",
    "PaddleCNNError",
    "Pretrained",
    "Published",
    "Sample",
    "Tensor",
    "Tutorial",
    "Whitening",
    "cache_folder",
    "dataset_from_arrays",
    "is_image_name",
    "list_folder",
    "model",
    "reader",
    "walk_images",
]
