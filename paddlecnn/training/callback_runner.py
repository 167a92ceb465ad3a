"""Calls a run's callbacks, so that one that fails cannot end the run."""

from collections.abc import Callable, Sequence

from paddlecnn.callbacks import Callback, RunInfo
from paddlecnn.errors import PaddleCNNError
from paddlecnn.registry.callbacks import CallbackArgument, LoadedCallback, load_callback
from paddlecnn.registry.loading import is_installed_name
from paddlecnn.results import EpochMetrics, Evaluation, History, StepMetrics
from paddlecnn.training.events import Event, Listener


class CallbackRunner:
    """A `with` block closes the callbacks, however the run ends."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._loaded: list[LoadedCallback] = []
        self._started: list[LoadedCallback] = []

    def __enter__(self) -> "CallbackRunner":
        return self

    def __exit__(self, *_: object) -> None:
        self._loaded = self._started  # Those that failed may hold open files too.
        self._call(lambda callback: callback.close())

    def load(self, given: Sequence[CallbackArgument] | None, recorded: Sequence[str]) -> None:
        """Make the given callbacks. A resumed run that is given none makes the recorded ones."""
        if given is None:
            given = [name for name in recorded if is_installed_name(name)]
            for name in sorted(set(recorded) - set(given)):
                self._listener(f"The callback {name} was not given again, so it is left out.")
        self._loaded.extend(map(load_callback, given))

    def start(self, run: RunInfo) -> None:
        self._started = list(self._loaded)
        self._call(lambda callback: callback.on_start(run))

    def tell(self, event: Event | StepMetrics) -> None:
        """Pass on an event of the run. The listener is not told of single steps."""
        if isinstance(event, StepMetrics):
            self._call(lambda callback: callback.on_step(event))
            return
        self._listener(event)
        if isinstance(event, EpochMetrics):
            self._call(lambda callback: callback.on_epoch(event))

    def end(self, history: History, test: Evaluation) -> None:
        if not history.steps:  # A head on frozen features is recorded as one epoch.
            self._call(lambda callback: callback.on_epoch(history.epochs[0]))
        self._call(lambda callback: callback.on_end(test))

    def _call(self, method: Callable[[Callback], None]) -> None:
        for loaded in list(self._loaded):
            try:
                with loaded.author.blamed():
                    method(loaded.callback)
            except PaddleCNNError as error:
                self._loaded.remove(loaded)
                self._listener(f"Warning: {error}\nThis does not affect the run or its model.")
