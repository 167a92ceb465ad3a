"""Writes a model for another runtime, and runs it there before it is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from paddlecnn.backend.inference.samples import sample_images
from paddlecnn.backend.runtime import settings
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.export.companions import companion_names, write_companions
from paddlecnn.export.int8 import Int8Data, Int8Report, check_accuracy, measure, quantize
from paddlecnn.export.paddlex import why_inexpressible
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.engine import Runner
from paddlecnn.inference.extras import require_extra
from paddlecnn.system import staging_folder

TOLERANCE = 1e-4

Target = Literal["onnx", "pdmodel", "paddlex"]
_DEFAULT_NAMES = {
    "onnx": "model.onnx",
    "pdmodel": "inference.pdmodel",
    "paddlex": "inference.pdmodel",
}


@dataclass(frozen=True)
class Export:
    files: list[Path]
    """The model first."""
    difference: float
    """The largest gap between its probabilities and paddlecnn's, on generated images.

    With int8, it is the gap before quantisation.
    """
    int8: Int8Report | None = None


def export(
    model: Classifier,
    target: Target,
    out: Path,
    overwrite: bool = False,
    int8: Callable[[], Int8Data] | None = None,
) -> Export:
    """`out` is a folder; or the model's file, and then the others go beside it under its name.

    `int8` asks for a quantised ONNX export, and reads the data for it.
    """
    if int8 and target != "onnx":
        raise UsageError("--int8 needs --to onnx.")
    if target == "paddlex":
        _check_for_paddlex(model, out)
        folder, name, prefix = out, _DEFAULT_NAMES[target], ""
    elif out.suffix.lower() == f".{target}":
        folder, name, prefix = out.parent, f"{out.stem}.{target}", f"{out.stem}."
    elif out.suffix.lower()[1:] in _DEFAULT_NAMES:
        raise UsageError(f"{out} is not a name for {target}. Give a folder or a .{target} file.")
    else:
        folder, name, prefix = out, _DEFAULT_NAMES[target], ""
    names = [name] if target == "onnx" else [name, f"{Path(name).stem}.pdiparams"]
    names += [prefix + companion for companion in companion_names(target)]
    files = [folder / file for file in names]
    _check_free(model, files, overwrite)
    if target == "onnx":
        require_extra("onnx")
    data = int8() if int8 else None

    folder.mkdir(parents=True, exist_ok=True)
    with staging_folder(folder) as staging:
        images = sample_images(model.preprocessing.input)
        if target == "paddlex":  # PaddleX makes one call, so the program holds both views.
            run = _write_pdmodel(model, staging / name, model.mirror_views)
            expected = model.probabilities(images)
        else:
            run = (_write_onnx if target == "onnx" else _write_pdmodel)(model, staging / name)
            expected = model.engine.runner(len(images))(images).probabilities
        difference = float(np.abs(run(np.asarray(images / 255, np.float32)) - expected).max())
        if not difference <= TOLERANCE:
            raise PaddleCNNError(
                f"The export's probabilities differ from paddlecnn's by {difference:.2g}, and "
                f"{TOLERANCE} is allowed, so it was not kept. Try another --to, and report this."
            )
        report = None
        if data:
            run, report = _replace_with_int8(model, staging / name, run, data)
            expected = run(np.asarray(images / 255, np.float32))
        write_companions(
            staging, target, prefix, name, model.record, images[0], expected[0], int8=bool(data)
        )
        for file in reversed(files):  # The model last, so that it never stands alone.
            (staging / file.name).replace(file)
    return Export(files, difference, report)


def _check_for_paddlex(model: Classifier, out: Path) -> None:
    if out.suffix.lower() in (".onnx", ".pdmodel"):
        raise UsageError(f"PaddleX reads a folder, and {out} is the name of a file. Give a folder.")
    if reason := why_inexpressible(model.record):
        raise PaddleCNNError(
            f"This model would give wrong answers in PaddleX, which {reason}, or export with "
            "--to onnx or --to pdmodel and prepare the images yourself."
        )


def _check_free(model: Classifier, files: list[Path], overwrite: bool) -> None:
    for file in files:
        if file.name in model.record.checksums and file.parent.resolve() == model.folder.resolve():
            raise PaddleCNNError(f"{file} is part of the model itself. Choose another --out.")
        if file.exists() and not overwrite:
            raise PaddleCNNError(f"{file} exists. Choose another --out, or add --overwrite.")


def _write_onnx(model: Classifier, path: Path) -> Runner:
    path.write_bytes(_as_onnx(model))
    return _onnx_runner(path)


def _replace_with_int8(
    model: Classifier, path: Path, run: Runner, data: Int8Data
) -> tuple[Runner, Int8Report]:
    """`path` holds the float32 export, and `run` runs it."""
    record = model.record
    before = measure(run, path, record, data.held_out)
    path.write_bytes(
        quantize(_as_onnx(model, for_int8=True), model.record.network, data.calibration)
    )
    run = _onnx_runner(path)
    after = measure(run, path, record, data.held_out)
    report = Int8Report(len(data.held_out), before, after, record.decision.score_name)
    check_accuracy(report)
    return run, report


def _as_onnx(model: Classifier, for_int8: bool = False) -> bytes:
    from paddlecnn.export.onnx_model import to_onnx

    facts = {"classes": model.classes, "preprocessing": model.preprocessing}
    task = model.record.decision
    facts |= {"thresholds": task.thresholds} if task.thresholds else {}
    metadata = {key: msgspec.json.encode(value).decode() for key, value in facts.items()}
    network, weights = model.record.network, model.engine.weights()
    return bytes(to_onnx(network, weights, metadata, for_int8, task).SerializeToString())


def _onnx_runner(path: Path) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.current.threads
    session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def _write_pdmodel(model: Classifier, path: Path, mirror_views: bool = False) -> Runner:
    from paddlecnn.backend.inference.predictor import Predictor
    from paddlecnn.backend.inference.saving import save_inference

    network, engine, folder = model.record.network, model.engine, path.parent
    task = model.record.decision
    save_inference(network, engine.weights(), folder, True, engine.factory(), mirror_views, task)
    for suffix in (".pdmodel", ".pdiparams"):
        (folder / f"inference{suffix}").replace(path.with_suffix(suffix))
    return Predictor(path)
