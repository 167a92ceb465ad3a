"""`paddlecnn data audit`: find the labels that are likely to be wrong."""

from pathlib import Path

import click

from paddlecnn.backend.runtime import settings
from paddlecnn.cli import options
from paddlecnn.cli.console import note, say, say_json, say_table
from paddlecnn.cli.predicting import claim, overwrite
from paddlecnn.data.dataset import Dataset
from paddlecnn.data.prepare import describe
from paddlecnn.data.suspects import LabelAudit, audit_labels, find_look_alikes
from paddlecnn.registry.datasets import open_dataset
from paddlecnn.reports.tables import csv_file

MOST_DOUBTED = 20
MOST_OTHERS = 5
COLUMNS = ("path", "label", "suggested", "score", "split", "outlier", "look_alike")


@click.command("audit")
@click.argument("data")
@options.data_options
@click.option("--csv", type=Path, metavar="FILE", help="Write every suspect.")
@click.option("--report", type=Path, metavar="FILE", help="Write a page for correcting the labels.")
@options.as_json
@options.place
@options.threads
@options.verbose
@overwrite
def command(
    data: str,
    data_options: dict[str, str],
    csv: Path | None,
    report: Path | None,
    as_json: bool,
    place: str,
    threads: int | None,
    verbose: bool,
    overwrite: bool,
) -> None:
    """Rank the labels that are likely to be wrong, and list outliers and look-alikes.

    Each image is judged by a model that was not trained on it. Your files are never changed.
    """
    for path in (csv, report):
        claim(path, overwrite)
    settings.configure(threads, verbose)
    settings.require_paddle()
    dataset = open_dataset(data, data_options)
    describe(dataset, note)
    audit = _audit(dataset, place)
    if csv:
        with csv_file(csv, COLUMNS) as write_row:
            for row in _rows(audit):
                write_row(row)
        note(f"Wrote {csv}")
    if report:
        from paddlecnn.reports.audit import write_audit_page

        write_audit_page(report, Path(data).resolve().name, audit)
        note(f"Wrote {report}. Open it in a browser to correct the labels.")
    if as_json:
        for row in _rows(audit):
            say_json(dict(zip(COLUMNS, row, strict=True)))
    else:
        _print(audit)
        if audit.suspects and not report:
            note("To see these images and correct their labels, add --report audit.html.")


def _audit(dataset: Dataset, place: str) -> LabelAudit:
    from paddlecnn.training.cross_validate import cross_validate

    found = cross_validate(dataset, place, note)
    places = [(name, row) for name, images in found.splits.items() for row in images.rows.tolist()]
    look_alikes = find_look_alikes(found.splits, found.relations)
    return audit_labels(dataset, places, found.probabilities, 1 - found.similarities, look_alikes)


def _rows(audit: LabelAudit) -> list[tuple[object, ...]]:
    return [
        (s.path, s.label, s.suggested, s.score, audit.images[s.row].split, s.outlier, s.look_alike)
        for s in audit.suspects
    ]


def _print(audit: LabelAudit) -> None:
    doubted, outliers, groups = audit.doubted, audit.outliers, audit.look_alikes
    say(f"Doubtful labels: {len(doubted):,} of {len(audit.images):,} images")
    if doubted:
        rows = ((s.path, s.label, s.suggested, f"{s.score:.2f}") for s in doubted[:MOST_DOUBTED])
        say_table(("Image", "Labelled", "Suggested", "Score"), rows, right=1)
        _say_rest(len(doubted) - MOST_DOUBTED)
        say("The likeliest errors come first. Look at each image, since the model may be wrong.")
    say(f"\nOther outliers: {len(outliers):,}")
    for suspect in outliers[:MOST_OTHERS]:
        say(f"  {suspect.path}")
    _say_rest(len(outliers) - MOST_OTHERS)
    say(f"\nGroups of look-alikes: {len(groups):,}")
    for group in groups[:MOST_OTHERS]:
        rest = f" and {len(group) - 3:,} more" if len(group) > 3 else ""
        say(f"  {', '.join(audit.images[row].id for row in group[:3])}{rest}")
    _say_rest(len(groups) - MOST_OTHERS)


def _say_rest(count: int) -> None:
    if count > 0:
        say(f"  ... and {count:,} more")
