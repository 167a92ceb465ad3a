"""`paddlecnn data`: check, audit, show or split a data set, or clear the cache."""

from pathlib import Path
from typing import Literal

import click
import msgspec
import numpy as np

from paddlecnn.cli import options
from paddlecnn.cli.audit import command as audit_command
from paddlecnn.cli.console import note, say, say_json, say_table
from paddlecnn.cli.predicting import claim, overwrite
from paddlecnn.data import cache
from paddlecnn.data.check import Audit, audit
from paddlecnn.data.dataset import label_text
from paddlecnn.data.groups import THUMBNAILS
from paddlecnn.data.image_set import load, load_settled, report_unreadable
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.listing import LIST_FILES, list_files
from paddlecnn.data.prepare import SHARE, check_trainable, describe, prepare, shrunk
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plurals import counted
from paddlecnn.registry.datasets import find_reader, open_dataset
from paddlecnn.store.files import atomic_write
from paddlecnn.system import cache_folder

_PROBLEMS = {
    "unreadable": "Unreadable files",
    "leak": "Images with a copy or a relative in another split",
    "conflict": "Images with more than one label",
    "duplicate": "Images with copies in their split",
    "classes": "Class balance",
}
_SHOWN = 10

_seed = click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)


@click.group("data")
def command() -> None:
    """Check, audit, show or split a data set, or clear the cache.

    DATA is what `train --data` takes: a name, a path or NAME:PATH.
    """


command.add_command(audit_command)


@command.command()
@click.argument("data")
@options.data_options
@click.option(
    "--all", "everything", is_flag=True, help="List every problem, and not only ten of each kind."
)
@options.as_json
def check(data: str, data_options: dict[str, str], everything: bool, as_json: bool) -> None:
    """Decode every image, and report balance, sizes, bad files, copies and leaks."""
    dataset = open_dataset(data, data_options)
    describe(dataset, note)
    result = audit(dataset)
    if as_json:
        say_json(msgspec.to_builtins(result))
    else:
        _print_audit(result, None if everything else _SHOWN)


def _print_audit(result: Audit, most: int | None) -> None:
    by_class = zip(result.classes, *result.class_counts.values(), strict=True)
    rows = [*by_class, ("(all)", *result.counts.values())]
    figures = ([name, *(f"{count:,}" for count in counts)] for name, *counts in rows)
    say_table(["class", *result.counts], figures, right=len(result.counts))
    if result.sizes:
        say("\nSizes: " + ", ".join(f"{name} {w}x{h}" for name, (w, h) in result.sizes.items()))
    for kind, title in _PROBLEMS.items():
        if problems := [problem for problem in result.problems if problem.kind == kind]:
            say(f"\n{title}: {len(problems):,}")
            for problem in problems[:most]:
                files = ", ".join(problem.files[:most])
                say(f"  {files}: {problem.message}" if files else f"  {problem.message}")
            if most and len(problems) > most:
                say(f"  ... and {len(problems) - most:,} more, which --all lists")
    if not result.problems:
        say("\nNo problems found.")


@command.command()
@click.argument("data")
@options.data_options
@click.option("--out", type=click.Path(path_type=Path), default="data.png", show_default=True)
@click.option("--count", type=click.IntRange(1, 144), default=25, show_default=True)
@click.option("--split", type=click.Choice(["train", "validation", "test"]), default="train")
@click.option("--model", help="Draw the images at the size that `train` gives this network.")
@options.model_options
@click.option("--pretrained", is_flag=True, help="Use the size of `train --pretrained`.")
@options.input_shape
@options.fit
@_seed
@overwrite
def show(
    data: str,
    data_options: dict[str, str],
    out: Path,
    count: int,
    split: str,
    model: str | None,
    model_options: dict[str, str],
    pretrained: bool,
    input: tuple[int, int, int] | None,
    fit: Literal["stretch", "pad", "crop"] | None,
    seed: int,
    overwrite: bool,
) -> None:
    """Draw some images as a network sees them, with their classes."""
    from paddlecnn.data.appearance import appearance
    from paddlecnn.registry.models import load_model
    from paddlecnn.reports.grid import write_grid
    from paddlecnn.reports.plots import check_format
    from paddlecnn.training.defaults import choose_input

    check_format(out)
    claim(out, overwrite)
    dataset = open_dataset(data, data_options)
    describe(dataset, note)
    if not dataset.splits.get(split):
        raise PaddleCNNError(f"{data} has no {split} split, only {', '.join(dataset.splits)}.")
    if model and not input:
        check_trainable(dataset)
        input = choose_input(
            load_model(model, model_options), dataset, appearance(dataset), pretrained
        )
    shape = input or (3, 64, 64)
    preprocessing = Preprocessing(shape, fit or "stretch")
    chosen = shrunk(dataset, split, count, seed)
    images = load(dataset, split, preprocessing, note, chosen)
    facts = images.facts
    deep = facts is not None and (facts["peak"].any() or np.isfinite(facts["high"]).any())
    if deep and dataset.splits.get("train"):
        _, preprocessing = load_settled(dataset, preprocessing, note)
        images = load(dataset, split, preprocessing, note, chosen)
    report_unreadable(images, split, note)
    order = np.argsort(images.labels, kind="stable")
    captions = [label_text(dataset.classes, images.classes_of(row)) for row in order]
    write_grid(out, images.take(order), captions, note)
    say(f"Drew {counted(len(order), 'image')} at {'x'.join(map(str, shape))} in {out}")


@command.command()
@click.argument("data")
@options.data_options
@click.option("--out", type=click.Path(path_type=Path), help="Where the lists go.  [default: DATA]")
@click.option(
    "--test", type=click.FloatRange(0, 1, min_open=True, max_open=True), default=SHARE,
    show_default=True, help="The share of the images to test on.",
)  # fmt: skip
@click.option(
    "--validation", type=click.FloatRange(0, 1, max_open=True),
    help="The share of the rest to validate on.  [default: none, or the data's own split]",
)  # fmt: skip
@_seed
@overwrite
@options.as_json
def split(
    data: str,
    data_options: dict[str, str],
    out: Path | None,
    test: float,
    validation: float | None,
    seed: int,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write train and test lists, keeping related images on one side.

    Splits that the data already has are kept.
    """
    reader = find_reader(data, data_options)
    dataset = reader.read()
    sources = (sample.source for samples in dataset.splits.values() for sample in samples)
    if not all(isinstance(source, str | Path) for source in sources):
        raise PaddleCNNError(f"Lists name image files, and {data} has none: train on it as it is.")
    if reader.archive:
        raise PaddleCNNError(f"Lists cannot name files inside {reader.archive}. Unpack it first.")
    home = reader.path or Path()
    out = out or (home if home.is_dir() else home.parent)
    for name in LIST_FILES:
        claim(out / name, overwrite)
    if validation is None and not {"validation", "test"} <= dataset.splits.keys():
        validation = 0
    describe(dataset, note)
    parts = prepare(dataset, THUMBNAILS, validation=validation, test=test, seed=seed, notify=note)
    texts = list_files(parts, out, note)
    for name, text in texts.items():
        if text:
            with atomic_write(out / name) as file:
                file.write(text.encode())
        else:  # A list from an earlier split would share images with this one.
            (out / name).unlink(missing_ok=True)
    written = [str(out / name) for name, text in texts.items() if text]
    if as_json:
        say_json({"classes": parts.classes, "counts": parts.record.counts, "files": written})
    else:
        say("\n".join(written))
        note(f"`--data {out}` now reads these lists.")


@command.command("clear-cache")
def clear_cache() -> None:
    """Delete decoded images, features and unpacked archives that no run is using."""
    say(f"Freed {cache.clear() / 1e6:,.1f} MB in {cache_folder()}")
