"""Load an augmentation from its name, from FILE.py:FUNCTION or from a Python callable."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from paddlecnn.errors import UsageError
from paddlecnn.graph.ops import format_shape
from paddlecnn.registry.blame import PluginError
from paddlecnn.registry.loading import Loaded, load_function, name_of, split_options

if TYPE_CHECKING:
    from paddlecnn.data.augmentation import Images

AugmentationArgument = str | Callable[..., Any]


@dataclass(frozen=True)
class LoadedAugmentation:
    loaded: Loaded
    arguments: dict[str, Any]

    def __call__(self, image: "Images", random: np.random.Generator) -> "Images":
        author = self.loaded.author
        with author.blamed():
            result = self.loaded.function(image, random, **self.arguments)
            changed = np.asarray(result)  # It may be a Pillow image.
        if changed.ndim == 2:
            changed = changed[:, :, None]
        if changed.shape != image.shape or changed.dtype != np.uint8:
            found = f"{changed.dtype} of shape {format_shape(changed.shape)}"
            raise PluginError(
                f"The {author.title} must return an image like the one that it was given, uint8 of "
                f"shape {format_shape(image.shape)}, but it returned "
                f"{found if changed.ndim else type(result).__name__}."
            )
        return changed


def load_augmentation(argument: AugmentationArgument) -> LoadedAugmentation:
    """Text may end with options, as in `blur:radius=2`."""
    source, options = split_options(argument) if isinstance(argument, str) else (argument, {})
    loaded = load_function("augmentation", source)
    return LoadedAugmentation(loaded, loaded.arguments(options))


@dataclass(frozen=True)
class Packed:
    """An augmentation in a form that can be sent to a worker process."""

    content: str | bytes = field(repr=False)
    """What the user typed, or a pickled callable."""

    def load(self) -> LoadedAugmentation:
        content = self.content
        return load_augmentation(content if isinstance(content, str) else pickle.loads(content))


def pack(argument: AugmentationArgument) -> Packed:
    """Check an augmentation and its options in this process, and pack it for a worker."""
    load_augmentation(argument)
    if isinstance(argument, str):
        return Packed(argument)
    import cloudpickle  # Unlike pickle, it can send lambdas and the functions of a script.

    try:
        return Packed(cloudpickle.dumps(argument))
    except Exception as error:  # An object's own way of pickling may raise anything.
        raise UsageError(
            f"The augmentation '{name_of(argument)}' cannot be sent to the process that trains "
            f"({error}). Make such objects inside the function, or move it to a module."
        ) from None
