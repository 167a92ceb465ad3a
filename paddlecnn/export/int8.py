"""Quantises an ONNX export to 8 bits with onnxruntime's quantiser, and measures the result."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.data.heldout import reporting_split
from paddlecnn.data.image_set import ImageSet, Notify
from paddlecnn.data.images.decoding import BadImage, decode_many
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import IMAGES, Graph
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.engine import Runner
from paddlecnn.inference.evaluation import images_to_score, reader_for
from paddlecnn.plurals import counted
from paddlecnn.store.model_dir import ModelRecord

CALIBRATION_IMAGES = 128
MOST_ACCURACY_LOST = 0.01
_BATCH_SIZE = 8
_CONVOLUTIONAL_OPS = ["Conv", "Gemm", "Add", "Relu", "Clip", "MaxPool", "AveragePool", "Concat"]


@dataclass(frozen=True)
class Int8Data:
    calibration: NDArray[np.uint8]
    """The images from which each layer's range of values is measured."""
    held_out: ImageSet


@dataclass(frozen=True)
class Measurement:
    """One ONNX file in onnxruntime, on the held-out images."""

    bytes: int
    images_per_second: float
    accuracy: float
    """For a multi-label model, the mean average precision."""


@dataclass(frozen=True)
class Int8Report:
    count: int
    float32: Measurement
    int8: Measurement
    metric: str = "accuracy"

    def __str__(self) -> str:
        lines = (
            f"{name:<8}{m.bytes / 1e6:8.2f} MB{m.images_per_second:10,.1f} images/s"
            f"{m.accuracy:9.2%} {self.metric} on {counted(self.count, 'held-out image')}"
            for name, m in (("float32", self.float32), ("int8", self.int8))
        )
        return "\n".join(lines)


def int8_data(
    model: Classifier, data: str | Path | None, options: Mapping[str, object], notify: Notify
) -> Int8Data:
    """The images that `eval` would score, and a sample of the data's other images."""
    held = images_to_score(model, data, options, notify)
    for caveat in held.caveats:
        notify(caveat)
    dataset = reader_for(model, data, options).read_for(model.classes, model.multi_label)
    samples = dataset.splits.get("train", ())
    scored = () if reporting_split(dataset) else held.images.rows
    random = np.random.default_rng(0)
    rows = random.permutation(np.setdiff1d(np.arange(len(samples)), scored))[:CALIBRATION_IMAGES]
    decoded = decode_many((samples[int(row)].source for row in rows), model.preprocessing)
    if readable := [pixels for pixels in decoded if not isinstance(pixels, BadImage)]:
        return Int8Data(np.stack(readable), held.images)
    notify("The data has only held-out images, so these also calibrate, without their labels.")
    rows = random.permutation(len(held.images))[:CALIBRATION_IMAGES]
    return Int8Data(held.images.take(np.sort(rows)), held.images)


def quantize(export: bytes, graph: Graph, images: NDArray[np.uint8]) -> bytes:
    """An ONNX export of `graph`, with int8 weights and uint8 feature maps."""
    import onnx
    from onnxruntime import quantization

    from paddlecnn.export.onnx_model import IR_VERSION

    class Images(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = ({IMAGES: image[None] / np.float32(255)} for image in images)

        def get_next(self) -> dict[str, Any] | None:
            return next(self.feeds, None)

    # The head is small, and 8 bits would be too coarse for logits.
    last = graph.nodes[graph.nodes.index(graph.head) :] if graph.head else graph.nodes[-1:]
    kept = tuple(f"{name}/" for name in ("(normalize)", *(node.name for node in last)))
    with tempfile.TemporaryDirectory() as folder:
        source, simplified, result = (Path(folder, f"{name}.onnx") for name in "abc")
        source.write_bytes(export)
        quantization.quant_pre_process(source, simplified, skip_symbolic_shape=True)
        nodes = onnx.load(simplified).graph.node
        # Around a layer norm only the products gain by 8 bits, and their results stay in float32.
        has_products = any(node.op_type == "MatMul" for node in nodes)
        quantization.quantize_static(
            simplified,
            result,
            Images(),
            op_types_to_quantize=["MatMul"] if has_products else _CONVOLUTIONAL_OPS,
            nodes_to_exclude=[node.name for node in nodes if node.name.startswith(kept)],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
        model = onnx.load(result)
    # The quantiser declares onnxruntime's own op sets, which are unused and which others refuse.
    standard = [opset for opset in model.opset_import if not opset.domain]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    model.ir_version = IR_VERSION
    return bytes(model.SerializeToString())


def measure(run: Runner, file: Path, record: ModelRecord, images: ImageSet) -> Measurement:
    def batch_at(first: int) -> NDArray[np.float32]:
        return np.asarray(images.take(slice(first, first + _BATCH_SIZE)) / 255, np.float32)

    run(batch_at(0))  # The first call allocates memory.
    rows, seconds = [], 0.0
    for first in range(0, len(images), _BATCH_SIZE):
        batch = batch_at(first)
        start = time.perf_counter()
        rows.append(run(batch))
        seconds += time.perf_counter() - start
    task = record.decision
    accuracy = task.score(task.evaluate(record.classes, images.truth, np.concatenate(rows)), False)
    return Measurement(file.stat().st_size, len(images) / seconds, accuracy)


def check_accuracy(report: Int8Report) -> None:
    lost = report.float32.accuracy - report.int8.accuracy
    if round(lost, 9) > MOST_ACCURACY_LOST:
        raise PaddleCNNError(
            f"The int8 export lost {100 * lost:.2f} points of {report.metric}, and at most "
            f"{100 * MOST_ACCURACY_LOST:g} is allowed, so it was not kept.\n{report}\n"
            "Export without --int8. ConvNeXt and ResNet usually suit 8 bits, and networks of "
            "depthwise convolutions, such as MobileNet, often do not."
        )
