"""Writes a tiny model directory and checkpoint into tests/formats/, for later versions to open.

Run it under each Paddle when a release brings a new format version. Never rewrite the files of a
version that has been released: they are the proof that users' files still open.
"""

import argparse
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np

import paddlecnn
from paddlecnn.backend.runtime.versions import VERSION
from paddlecnn.store import model_dir
from paddlecnn.training import checkpoint
from paddlecnn.training.events import Stopped

TESTS = Path(__file__).resolve().parent.parent / "tests"
REPORTS = ("metrics.csv", "curves.png", "report.html")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overwrite", action="store_true", help="for a version not yet released")
    name = f"model{model_dir.FORMAT_VERSION}-checkpoint{checkpoint.FORMAT_VERSION}-paddle{VERSION}"
    folder = TESTS / "formats" / name
    if not parser.parse_args().overwrite and folder.exists():
        parser.error(f"{folder} exists.")

    sys.path.insert(0, str(TESTS))
    tiny = import_module("training.tiny")
    data = tiny.splits(train=24, test=6)
    with tempfile.TemporaryDirectory() as scratch:
        unfinished, model = Path(scratch, "unfinished"), Path(scratch, "model")
        with suppress(Stopped):
            tiny.train_here(unfinished, data, stop_after=4, epochs=3, batch_size=8, mirror=True)
        shutil.copytree(unfinished, model)
        result = paddlecnn.train(data=data, out=model, resume=True, place="cpu", listener=None)
        for report in REPORTS:
            (model / report).unlink()
        np.savez(
            Path(scratch, "expected.npz"),
            x_train=data["train"][0], y_train=data["train"][1],
            x_test=data["test"][0], y_test=data["test"][1],
            probabilities=result.evaluation.probabilities,
        )  # fmt: skip
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(scratch, folder)
    folder.chmod(0o755)
    print(folder)


if __name__ == "__main__":
    main()
