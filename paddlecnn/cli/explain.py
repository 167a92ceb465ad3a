"""`paddlecnn explain`: draw where a model looks."""

from collections import Counter
from pathlib import Path

import click

from paddlecnn.cli.console import note, say
from paddlecnn.cli.predicting import Failures, claim, image_paths, overwrite, with_model
from paddlecnn.data.images.decoding import BadImage
from paddlecnn.errors import UsageError
from paddlecnn.inference.classifier import Classifier
from paddlecnn.reports.plots import SUFFIXES, image_sheet, save_figure

MOST_ON_A_SHEET = 36


@click.command()
@with_model
@click.argument("images", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option("--out", type=Path, required=True, metavar="PATH",
              help="A sheet such as heat.png, or a folder of files.")  # fmt: skip
@click.option("--label", metavar="CLASS", help="The class to explain.  [default: the best class]")
@overwrite
def command(
    model: Classifier, images: tuple[str, ...], out: Path, label: str | None, overwrite: bool
) -> None:
    """Draw a heat map (Grad-CAM) over each image. Red marks the strongest evidence."""
    paths = image_paths(images)
    one_sheet = out.suffix.lower() in SUFFIXES
    if one_sheet and len(paths) > MOST_ON_A_SHEET:
        raise UsageError(
            f"A sheet holds {MOST_ON_A_SHEET} images, not {len(paths):,}. Give --out a folder."
        )
    targets = [out] * len(paths) if one_sheet else _file_for_each(paths, out)
    for target in targets:
        claim(target, overwrite)

    model.engine.single_use = True
    failures, overlays, captions = Failures(), [], []
    for path, target in zip(paths, targets, strict=True):
        try:
            found = model.explain(path, label)
        except BadImage as error:
            failures.report(path, error)
            continue
        probability = found.prediction.probabilities[model.classes.index(found.label)]
        verdict = f"{found.label} {probability:.1%}" + ("" if found.heat.any() else ", no evidence")
        say(f"{path}: {verdict} -> {target}")
        if one_sheet:
            overlays.append(found.overlay())
            captions.append(f"{verdict}\n{Path(path).name}")
        else:
            found.overlay().save(target)
    if overlays:
        save_figure(image_sheet(overlays, captions, note), out)
    failures.finish(len(paths))


def _file_for_each(paths: list[str], folder: Path) -> list[Path]:
    """`cat/1.jpg` and `dog/1.jpg` must not share a file, even where letter case is ignored."""
    seen: Counter[str] = Counter()
    files = []
    for stem in (Path(path).stem for path in paths):
        seen[stem.lower()] += 1
        repeat = seen[stem.lower()]
        files.append(folder / f"{stem}.heatmap{repeat if repeat > 1 else ''}.png")
    return files
