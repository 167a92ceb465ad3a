"""Plant wrong labels in a copy of some class folders, and count those that `data audit` finds.

    python tools/audit_test.py CLASS_FOLDERS [--seeds 3]

Each seed takes 600 of the images, moves 30 of them to a random other class, and counts how many of
those are among the first 45 suspects. All seeds use the same images, so all but the first find
their features in the cache.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from paddlecnn.data.files import find_images

IMAGES, PLANTED, LOOKED_AT = 600, 30, 45


def plant(source: Path, copy: Path, seed: int) -> set[str]:
    """Write the copy, and return the names of the images with a wrong label."""
    files = find_images(source)
    files = random.Random(0).sample(files, min(IMAGES, len(files)))
    labels = [file.relative_to(source).parts[0] for file in files]
    classes, draw = sorted(set(labels)), random.Random(seed)
    wrong = draw.sample(range(len(files)), PLANTED)
    for index in wrong:
        labels[index] = draw.choice([name for name in classes if name != labels[index]])
    # The new names say nothing of the true class.
    names = [f"{index}{file.suffix}" for index, file in enumerate(files)]
    for file, label, name in zip(files, labels, names, strict=True):
        (copy / label).mkdir(exist_ok=True)
        shutil.copyfile(file, copy / label / name)
    return {names[index] for index in wrong}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as copy:
            wrong, start = plant(arguments.folder, Path(copy), seed), time.perf_counter()
            command = [sys.executable, "-m", "paddlecnn", "data", "audit", copy, "--json"]
            lines = subprocess.check_output(command).splitlines()
            seconds = round(time.perf_counter() - start, 1)
        first = {Path(json.loads(line)["path"]).name for line in lines[:LOOKED_AT]}
        print(json.dumps({"found": len(first & wrong), "suspects": len(lines), "seconds": seconds}))


if __name__ == "__main__":
    main()
