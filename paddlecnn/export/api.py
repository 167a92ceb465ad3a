"""Writes a model for another runtime, and runs it there before it is kept."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.export.companions import COMPANIONS, write_companions
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.engine import Runner
from paddlecnn.inference.extras import require_extra
from paddlecnn.inference.samples import sample_images

TOLERANCE = 1e-4

Target = Literal["onnx", "pdmodel"]
_DEFAULT_NAMES = {"onnx": "model.onnx", "pdmodel": "inference.pdmodel"}


@dataclass(frozen=True)
class Export:
    files: list[Path]
    """The model first."""
    difference: float
    """The largest gap between its probabilities and paddlecnn's, on generated images."""


def export(model: Classifier, target: Target, out: Path, overwrite: bool = False) -> Export:
    """`out` is a folder; or the model's file, and then the others go beside it under its name."""
    if out.suffix.lower() == f".{target}":
        folder, name, prefix = out.parent, f"{out.stem}.{target}", f"{out.stem}."
    elif out.suffix.lower()[1:] in _DEFAULT_NAMES:
        raise UsageError(f"{out} is not a name for {target}. Give a folder or a .{target} file.")
    else:
        folder, name, prefix = out, _DEFAULT_NAMES[target], ""
    names = [name, *[f"{Path(name).stem}.pdiparams"] * (target == "pdmodel")]
    files = [folder / file for file in (*names, *(prefix + file for file in COMPANIONS))]
    _check_free(model, files, overwrite)
    if target == "onnx":
        require_extra("onnx")

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
        staging = Path(temporary)
        run = (_write_onnx if target == "onnx" else _write_pdmodel)(model, staging / name)
        images = sample_images(model.preprocessing.input)
        expected = model.engine.runner(len(images))(images)
        difference = float(np.abs(run(np.asarray(images / 255, np.float32)) - expected).max())
        if not difference <= TOLERANCE:
            raise PaddleCNNError(
                f"The export's probabilities differ from paddlecnn's by {difference:.2g}, and "
                f"{TOLERANCE} is allowed, so it was not kept. Try the other --to, and report this."
            )
        write_companions(staging, prefix, name, model.record, images[0], expected[0])
        for file in reversed(files):  # The model last, so that it never stands alone.
            (staging / file.name).replace(file)
    return Export(files, difference)


def _check_free(model: Classifier, files: list[Path], overwrite: bool) -> None:
    for file in files:
        if file.name in model.record.checksums and file.parent.resolve() == model.folder.resolve():
            raise PaddleCNNError(f"{file} is part of the model itself. Choose another --out.")
        if file.exists() and not overwrite:
            raise PaddleCNNError(f"{file} exists. Choose another --out, or add --overwrite.")


def _write_onnx(model: Classifier, path: Path) -> Runner:
    import onnxruntime

    from paddlecnn.export.onnx_model import to_onnx

    facts = {"classes": model.classes, "preprocessing": model.preprocessing}
    metadata = {key: msgspec.json.encode(value).decode() for key, value in facts.items()}
    content = to_onnx(model.record.network, model.engine.weights(), metadata).SerializeToString()
    path.write_bytes(content)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def _write_pdmodel(model: Classifier, path: Path) -> Runner:
    from paddlecnn.backend.inference.predictor import Predictor
    from paddlecnn.backend.inference.saving import save_inference

    engine, folder = model.engine, path.parent
    save_inference(model.record.network, engine.weights(), folder, True, engine.factory())
    for suffix in (".pdmodel", ".pdiparams"):
        (folder / f"inference{suffix}").replace(path.with_suffix(suffix))
    return Predictor(path)
