"""The public API for model and reader plugins. The built-in ones use nothing else."""

from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.builder import Net, Tensor
from paddlecnn.graph.declarations import Pretrained, Tutorial, model
from paddlecnn.graph.inits import Constant, Glorot, He, Identity, Init, Normal, Whitening

__all__ = [
    "Constant",
    "Glorot",
    "He",
    "Identity",
    "Init",
    "Net",
    "Normal",
    "PaddleCNNError",
    "Pretrained",
    "Tensor",
    "Tutorial",
    "Whitening",
    "model",
]
