"""`paddlecnn infer`: classify images."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, zip_longest
from pathlib import Path

import click

from paddlecnn.cli import options
from paddlecnn.cli.console import note, say, say_json
from paddlecnn.cli.predicting import Failures, claim, image_paths, overwrite, with_model
from paddlecnn.data.dataset import SPLITS, Source
from paddlecnn.data.images.decoding import BadImage, open_image
from paddlecnn.errors import PaddleCNNError, UsageError, printable
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.sorting import UNSURE, Sorter
from paddlecnn.plurals import counted
from paddlecnn.reports.tables import csv_file, row_writer
from paddlecnn.results import Prediction

MOST_PLOTTED = 25
STDOUT = Path("-")

Show = Callable[[str, Prediction], object]


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A bare --csv means standard output, and must not take an image for its file."""
        for index, (argument, following) in enumerate(zip_longest(args, args[1:], fillvalue="")):
            if argument == "--csv" and following != "-" and not following.lower().endswith(".csv"):
                args[index] = "--csv=-"
        return super().parse_args(ctx, args)


@click.command(cls=_Command)
@with_model
@click.argument("images", metavar="IMAGE_OR_FOLDER...", nargs=-1, type=click.Path(readable=False))
@click.option("--top", type=click.IntRange(min=1), default=3, show_default=True, metavar="K",
              help="How many classes to name.")  # fmt: skip
@click.option("--csv", type=Path, metavar="[FILE.csv]", help="Print CSV, or write it to a file.")
@options.as_json
@click.option("--plot", type=Path, metavar="FILE", help="Draw the first images and their labels.")
@click.option("--sort", type=Path, metavar="DIR", help="Copy the images into a folder per class.")
@click.option("--data", metavar="NAME_OR_PATH", help="Classify a data set, through its reader.")
@click.option("--split", type=click.Choice(SPLITS), help="Only this split of --data.")
@options.data_options
@overwrite
def command(
    model: Classifier,
    images: tuple[str, ...],
    top: int,
    csv: Path | None,
    as_json: bool,
    plot: Path | None,
    sort: Path | None,
    data: str | None,
    split: str | None,
    data_options: dict[str, str],
    overwrite: bool,
) -> None:
    """Classify images, and all the images under folders.

    An image that cannot be read is reported, the rest are done, and the exit status is 1.
    """
    if not images and data is None:
        raise UsageError("Name an image or a folder: paddlecnn infer MODEL_DIR image.jpg")
    if data is None and (split or data_options):
        raise UsageError("--split and --data-option need --data.")
    if as_json and csv == STDOUT:
        raise UsageError("--json and --csv both print; choose one, or give --csv a FILE.csv.")
    if plot:
        from paddlecnn.reports.plots import check_format

        check_format(plot)
    for path in (plot, None if csv == STDOUT else csv):
        claim(path, overwrite)
    named: list[tuple[str, Source]] = [(path, path) for path in image_paths(images)]
    named += _samples(data, data_options, split) if data is not None else []
    if sort:
        named = _sortable(named, sort)
    sorter = Sorter(sort, model.classes) if sort else None

    failures = Failures()
    plotted: list[tuple[str, Source, Prediction]] = []
    model.engine.single_use = True
    results = model.predict_each([source for _, source in named])
    first = next(results)  # If the model cannot run at all, no output file is touched.
    with _output(model, min(top, len(model.classes)), csv, as_json) as show:
        for (name, source), result in zip(named, chain([first], results), strict=True):
            if isinstance(result, BadImage):
                failures.report(name, result)
                continue
            show(name, result)
            if sorter:
                sorter.add(Path(str(source)), result)
            if plot and len(plotted) < MOST_PLOTTED:
                plotted.append((name, source, result))
    if plot and plotted:
        _plot(model, plotted, plot)
        note(f"Drew {len(plotted)} of {counted(len(named), 'image')} in {plot}")
    if sorter and (total := sorter.images):
        unsure = sorter.counts[UNSURE]
        remark = f", with {unsure:,} in {UNSURE}" if unsure else ""
        note(f"Sorted {total:,} of {counted(len(named), 'image')} into {sort}{remark}.")
    failures.finish(len(named))


def _sortable(named: list[tuple[str, Source]], folder: Path) -> list[tuple[str, Source]]:
    """The images, without the copies that an earlier --sort left among them."""
    if folder.is_file():
        raise PaddleCNNError(f"{folder} is a file. Give --sort the name of a folder.")
    if not all(isinstance(source, str | Path) for _, source in named):
        raise PaddleCNNError("--sort copies files, and these images are not separate files.")
    root = folder.resolve()
    outside = [item for item in named if root not in Path(str(item[1])).resolve().parents]
    if 0 < len(outside) < len(named):
        note(f"Skipping {counted(len(named) - len(outside), 'image')} already in {folder}.")
    return outside or named


def _samples(data: str, options: dict[str, str], split: str | None) -> list[tuple[str, Source]]:
    from paddlecnn.registry.datasets import open_dataset

    splits = open_dataset(data, options).splits
    chosen = [splits.get(name, ()) for name in SPLITS if split in (None, name)]
    if not any(chosen):
        raise PaddleCNNError(f"{data} has no such images; its splits are {', '.join(splits)}.")
    return [(sample.id, sample.source) for samples in chosen for sample in samples]


@contextmanager
def _output(model: Classifier, top: int, csv: Path | None, as_json: bool) -> Iterator[Show]:
    def as_text(name: str, prediction: Prediction) -> None:
        labels = prediction.labels
        guesses = [g for g in prediction.top(max(top, len(labels))) if g.label not in labels]
        others = ", ".join(f"{g.label} {g.probability:.1%}" for g in guesses)
        rest = f"  ({others})" if others else ""
        mark = "  unsure" if prediction.unsure else ""
        say(f"{name}: {_verdict(prediction)}{rest}{mark}")

    def as_line(name: str, prediction: Prediction) -> None:
        say_json({"path": name, **prediction.as_json(top), "mirror_views": model.mirror_views})

    def as_row(name: str, prediction: Prediction) -> None:
        cells = [name, *(cell for g in prediction.top(top) for cell in (g.label, g.probability))]
        if model.multi_label:
            cells = [name, "|".join(prediction.labels), *prediction.probabilities.tolist()]
        if csv == STDOUT:
            cells = [printable(cell) if isinstance(cell, str) else cell for cell in cells]
        views = [True] if model.mirror_views else []
        write_row([*cells, *views, prediction.unsure])
        if as_json:
            as_line(name, prediction)

    if csv is None:
        yield as_line if as_json else as_text
        return
    ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    header = ["path", *(f"{column}{rank}" for rank in ranks for column in ("label", "probability"))]
    if model.multi_label:
        header = ["path", "labels", *(f"probability_{name}" for name in model.classes)]
    header += ["mirror_views", "unsure"] if model.mirror_views else ["unsure"]
    table = nullcontext(row_writer(sys.stdout, header)) if csv == STDOUT else csv_file(csv, header)
    with table as write_row:
        yield as_row
    if csv != STDOUT:
        note(f"Wrote {csv}")


def _verdict(prediction: Prediction) -> str:
    """The labels, each with its probability."""
    shares = (prediction.probabilities[prediction.classes.index(n)] for n in prediction.labels)
    texts = (f"{label} {share:.1%}" for label, share in zip(prediction.labels, shares, strict=True))
    return ", ".join(texts) or "no labels"


def _plot(model: Classifier, rows: Sequence[tuple[str, Source, Prediction]], path: Path) -> None:
    from paddlecnn.reports.plots import image_sheet, save_figure

    images = [open_image(source, model.preprocessing, longest=512) for _, source, _ in rows]
    views = ", flipped views" if model.mirror_views else ""
    captions = [
        f"{_verdict(p)}{', unsure' if p.unsure else ''}{views}\n{Path(name).name}"
        for name, _, p in rows
    ]
    save_figure(image_sheet(images, captions, note), path)
