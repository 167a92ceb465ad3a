"""Train CNN image classifiers as PaddlePaddle static programs, and run the saved models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paddlecnn.errors import PaddleCNNError
    from paddlecnn.inference.classifier import Classifier, load
    from paddlecnn.training.api import TrainResult, train

__version__ = "0.1.0"
__all__ = ["Classifier", "PaddleCNNError", "TrainResult", "load", "train"]

# Imported on first use, so that `paddlecnn --help` costs no more than click does.
_HOMES = {
    "Classifier": "inference.classifier",
    "PaddleCNNError": "errors",
    "TrainResult": "training.api",
    "load": "inference.classifier",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paddlecnn' has no attribute {name!r}")
    return getattr(import_module(f"paddlecnn.{_HOMES[name]}"), name)
