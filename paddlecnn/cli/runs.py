"""`paddlecnn runs`: compare model directories."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click
import msgspec

from paddlecnn.cli import options
from paddlecnn.cli.console import note, say, say_json, say_table
from paddlecnn.errors import PaddleCNNError
from paddlecnn.store.runs import Run, is_run, read_run, run_folders
from paddlecnn.training.events import duration
from paddlecnn.training.folder import RUNS


@click.command()
@click.argument("folders", metavar="[DIR...]", nargs=-1, type=click.Path(path_type=Path))
@options.as_json
def command(folders: tuple[Path, ...], as_json: bool) -> None:
    """Compare model directories in a table, the oldest first.

    Each DIR is a model directory, or a folder of them. Without one, this looks in runs/ and in the
    current folder.
    """
    runs = _read_all(folders)
    if as_json:
        for run in runs:
            say_json(msgspec.to_builtins(run))
    else:
        _print(runs)


def _read_all(named: Sequence[Path]) -> list[Run]:
    """One directory that cannot be read does not hide the others."""
    folders = [folder for root in named or (RUNS, Path()) for folder in run_folders(root)]
    if not named:
        folders = list(filter(is_run, folders))
    runs = []
    for folder in {folder.resolve(): folder for folder in folders}.values():
        try:
            runs.append(read_run(folder))
        except (PaddleCNNError, OSError) as error:
            note(error, style="yellow")
    if not runs:
        where = "" if named else f" in {RUNS}/ or in the current folder"
        raise PaddleCNNError(
            f"Found no finished model directory{where}. Name some: paddlecnn runs DIR..."
        )
    return sorted(runs, key=lambda run: run.finished)


def _print(runs: Sequence[Run]) -> None:
    fingerprints = list(dict.fromkeys(run.data_fingerprint for run in runs))

    def data(run: Run) -> str:
        number = f"#{fingerprints.index(run.data_fingerprint) + 1}" if len(fingerprints) > 1 else ""
        return f"{run.data_name or ''} {number}".strip()

    texts: dict[str, Callable[[Run], str | None]] = {
        "Directory": lambda run: run.path,
        "Model": lambda run: run.model,
        "Start": lambda run: run.start,
        "Data": data,
    }
    figures: dict[str, Callable[[Run], str | None]] = {
        "Time": lambda run: None if run.train_seconds is None else duration(run.train_seconds),
        "Tested": lambda run: None if run.test_count is None else f"{run.test_count:,}",
        "mAP": lambda run: None if (area := run.mean_average_precision) is None else f"{area:.3f}",
        "Accuracy": lambda run: run.test.percent if run.test else None,
        "95% interval": lambda run: run.test.bounds if run.test else None,
        "Cross-val.": lambda run: run.cross_validated.percent if run.cross_validated else None,
    }
    filled = {name: cell for name, cell in (texts | figures).items() if any(map(cell, runs))}
    rows = ([cell(run) or "-" for cell in filled.values()] for run in runs)
    say_table(list(filled), rows, right=len(filled.keys() & figures.keys()))
    if "mAP" in filled:
        say("\nmAP is the mean average precision. With it, accuracy means every label right.")
    if len(fingerprints) > 1:
        say("\nOnly runs with the same number under Data had the same images and splits.")
    for run in runs:
        if run.caveats:
            say("\n  ".join([f"\n{run.path}:", *run.caveats]))
