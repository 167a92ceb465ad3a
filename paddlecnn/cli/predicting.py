"""What the commands that run a trained model share."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from paddlecnn.backend.runtime import settings
from paddlecnn.choices import Precision
from paddlecnn.cli import options
from paddlecnn.cli.console import note
from paddlecnn.data.files import find_images
from paddlecnn.data.images.decoding import BadImage
from paddlecnn.errors import PaddleCNNError
from paddlecnn.inference.classifier import load
from paddlecnn.plurals import counted

FLIPPED_VIEWS = "each image averaged with its flipped copy"

overwrite = click.option("--overwrite", is_flag=True, help="Replace output files that exist.")


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """Add MODEL_DIR and the options for running it, and pass the Classifier on as `model`."""

    @click.argument("model_dir", type=click.Path(path_type=Path))
    @options.place
    @options.threads
    @click.option(
        "--precision",
        type=click.Choice(get_args(Precision)),
        default="float32",
        show_default=True,
        help="bfloat16 is faster on processors that have it, and less exact.",
    )
    @click.option(
        "--mirror-views/--no-mirror-views",
        default=None,
        help="Average each image with its flipped copy.  [default: as in training]",
    )
    @options.verbose
    @wraps(command)
    def run(
        model_dir: Path,
        place: str,
        threads: int | None,
        precision: Precision,
        mirror_views: bool | None,
        verbose: bool,
        **rest: Any,
    ) -> None:
        # MKL's idle threads would spin for 200 ms after each batch, on the cores that decode.
        os.environ.setdefault("KMP_BLOCKTIME", "1")
        settings.configure(threads, verbose)
        model = load(model_dir, place, mirror_views=mirror_views, precision=precision, notify=note)
        settings.require_paddle()
        if model.mirror_views:
            note(f"Flipped views: {FLIPPED_VIEWS}.")
        command(model, **rest)

    return run


def claim(path: Path | None, overwrite: bool) -> None:
    """Make sure, before any work is done, that an output file may be written."""
    if path is None:
        return
    if path.is_dir():
        raise PaddleCNNError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not overwrite:
        raise PaddleCNNError(f"{path} exists. Choose another name, or add --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)


def image_paths(arguments: Sequence[str]) -> list[str]:
    """The files as they were given, with each folder replaced by the images under it."""
    paths: list[str] = []
    for argument in arguments:
        found = find_images(argument) if Path(argument).is_dir() else [argument]
        if not found:
            raise PaddleCNNError(
                f"There are no images in {argument}. If it is a data set in another format, "
                "give it to `paddlecnn infer` as --data."
            )
        paths += map(str, found)
    return paths


class Failures:
    """Reports each bad image as it comes, and fails the command once the rest are done."""

    def __init__(self) -> None:
        self._count = 0

    def report(self, name: str, error: BadImage) -> None:
        note(BadImage(name, error.reason), style="red")
        self._count += 1

    def finish(self, total: int) -> None:
        if self._count:
            raise PaddleCNNError(
                f"{self._count:,} of {counted(total, 'image')} could not be read. "
                "Check the paths, or save them again as JPEG or PNG."
            )
