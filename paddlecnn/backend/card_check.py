"""Makes sure that a card computes what the CPU does, before it is trusted with predictions."""

from collections.abc import Callable

from paddlecnn.backend.remembered import remembered_fault, result_file
from paddlecnn.backend.runtime import devices, installation
from paddlecnn.backend.runtime.gpu_errors import GPUOutOfMemory, cause_of
from paddlecnn.errors import PaddleCNNError
from paddlecnn.workers import call


def trusted_place(asked: str, notify: Callable[[str], None]) -> str:
    """Like `choose_place`, but `auto` passes over a card that fails, and says why."""
    place = devices.choose_place(asked)
    if place == "cpu" or not (problem := _problem(place)):
        return place
    if asked != "auto":
        raise PaddleCNNError(f"{problem}\nUse --place cpu for now.")
    notify(f"{problem}\nUsing the CPU instead.")
    return "cpu"


def _problem(place: str) -> str | None:
    """The result is kept for each card, driver and Paddle. A crash may pass, so it is not kept."""
    from paddlecnn.backend.verify import SETUP, small_trial

    software = f"driver {installation.driver_version()} cuDNN {devices.cudnn_version()} {SETUP}"
    file = result_file(f"{place} {devices.card_name(place)} {software}")
    try:
        fault = remembered_fault(file, lambda: call(small_trial().fault, place, "plain"))
    except GPUOutOfMemory:
        return f"There is too little free memory on {place}. Other programs may be using the card."
    except (PaddleCNNError, RuntimeError) as error:
        return (
            f"A test on {place} failed: {cause_of(error)}\n`paddlecnn doctor` may find the cause."
        )
    return fault and (
        f"A test on {place} {fault}\n`paddlecnn doctor` may find the cause. "
        f"To repeat the test, delete {file}."
    )
