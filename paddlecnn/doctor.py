"""Examines an install, and says how to fix it. Paddle runs only in workers, where it may crash."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass

from paddlecnn import __version__
from paddlecnn.backend import probes
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.gpu_errors import GPUOutOfMemory, cause_of
from paddlecnn.backend.runtime.installation import Installation
from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import usable_cores
from paddlecnn.workers import call


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    remedy: str | None = None
    """Only a fault has one."""


def examine(installed: Installation) -> Iterator[Finding]:
    yield Finding("paddlecnn", __version__)
    yield Finding("Python", f"{platform.python_version()} on {platform.platform()}")
    yield Finding("Cores", str(usable_cores()))
    for card in installed.cards:
        text = f"{card.name}, compute capability {card.capability}, driver {card.driver}"
        yield Finding("Card", text)
    if not installed.cards:
        yield Finding("Card", "none that nvidia-smi lists")

    if len(installed.nccl) > 1:
        clash = f"{' and '.join(installed.nccl)} are installed over each other."
        yield Finding("NCCL", clash, installed.nccl_clash_remedy())
    wheels = " and ".join(map(" ".join, installed.wheels.items()))
    if len(installed.wheels) > 1:
        yield Finding("Paddle", f"{wheels} are installed over each other.", installed.remedy())
        return
    try:
        facts = call(probes.describe_paddle)
    except (PaddleCNNError, RuntimeError) as error:
        yield Finding("Paddle", str(error), installed.remedy())
        return
    yield Finding("Paddle", wheels or facts.version)
    kernels = settings.mkl_kernels()
    forced = f", with MKL told to use its {kernels} kernels" if kernels else ""
    yield Finding("CPU path", f"the tuned lowering{forced}")
    yield _train("cpu", "float32", installed.cpu_remedy())

    if facts.cuda:
        yield Finding("CUDA", f"{facts.cuda}; cuDNN {facts.cudnn or 'is not loaded'}")
    for index, obstacle in enumerate(facts.obstacles):
        place, remedy = f"gpu:{index}", installed.gpu_remedy()
        if obstacle:
            # Having no card is no fault, and a Paddle that suits another card must stay.
            is_fault = installed.cards and all(facts.obstacles)
            yield Finding(place, f"not usable: {obstacle}.", remedy if is_fault else None)
            continue
        yield (in_float32 := _train(place, "float32", remedy))
        if facts.tensor_cores[index] and not in_float32.remedy:
            yield _train(place, "float16", "Train with --precision float32.")


def _train(place: str, precision: str, remedy: str) -> Finding:
    topic = f"{place}, {precision}"
    try:
        return Finding(topic, call(probes.train_and_compare, place, precision))
    except GPUOutOfMemory:
        return Finding(topic, "memory ran out.", f"Close other programs that use {place}.")
    except (PaddleCNNError, RuntimeError) as error:
        return Finding(topic, cause_of(error), remedy)
