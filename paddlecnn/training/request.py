"""A call to `train`, checked as far as can be without reading data, downloading or Paddle."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from paddlecnn.data.dataset import Dataset, dataset_from_arrays
from paddlecnn.data.image_set import Notify
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.declarations import ModelInfo
from paddlecnn.registry.datasets import LoadedReader, find_reader
from paddlecnn.registry.models import LoadedModel, load_model
from paddlecnn.store.model_dir import read_model
from paddlecnn.store.pretrained import find_pretrained
from paddlecnn.training.checkpoint import Checkpoint
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.job import Job, job_for_model, job_from_checkpoint, job_from_directory

ModelArgument = str | Callable[..., Any] | None
DataArgument = str | Path | Dataset | tuple[Any, Any] | Mapping[str, tuple[Any, Any]] | None


class Problems:
    """Collects what would stop a run, so that the user can mend it all in one go."""

    def __init__(self) -> None:
        self.found: list[PaddleCNNError] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except PaddleCNNError as error:
            self.found.append(error)

    def report(self, advice: str = "") -> None:
        if len(self.found) == 1 and not advice:
            raise self.found[0]
        if self.found:
            kind = (
                UsageError if all(isinstance(e, UsageError) for e in self.found) else PaddleCNNError
            )
            raise kind("\n\n".join([*map(str, self.found), *filter(None, [advice])]))


class Request:
    def __init__(
        self,
        model: ModelArgument,
        data: DataArgument,
        options: TrainOptions,
        checkpoint: Checkpoint | None,
        problems: Problems,
    ) -> None:
        self.options, self.checkpoint = options, checkpoint
        self.model: LoadedModel | None = None
        self.source: LoadedReader | Dataset | None = None
        if not (checkpoint or options.init):
            with problems.noted():
                self.model = self._load_model(model)
        with problems.noted():
            self.start = read_model(Path(options.init)) if options.init and not checkpoint else None
        with problems.noted():
            self.source = self._find_data(data)

    def job(self, notify: Notify) -> Job:
        source, options = self.source, self.options
        if isinstance(source, LoadedReader):
            options = replace(options, data=source.spec)
            source = source.read()
        assert source
        if self.checkpoint:
            return job_from_checkpoint(self.checkpoint, source, options, notify)
        if self.start:
            return job_from_directory(*self.start, source, options, notify)
        assert self.model
        return job_for_model(self.model, source, options, notify)

    def _load_model(self, model: ModelArgument) -> LoadedModel:
        if model is None:
            raise UsageError("Choose a network with --model; `paddlecnn models` lists them.")
        loaded = load_model(model, self.options.model_options)
        if self.options.recipe == "tutorial" and not loaded.info.tutorial:
            raise UsageError(f"{loaded.name} comes from no tutorial, so leave out --recipe.")
        declared, file = loaded.info.pretrained, self.options.weights_file
        if self.options.pretrained and (file or not declared):  # Neither case downloads.
            find_pretrained(declared, file)
        return loaded

    def _find_data(self, data: DataArgument) -> LoadedReader | Dataset:
        if data is None and self.checkpoint:
            data = self.checkpoint.options.data
            if data is None:
                raise UsageError("This run began on arrays, so give the same `data` to resume it.")
        if data is None and self.options.init:
            raise UsageError("--init needs --data, the images to go on training with.")
        if data is None:
            data = self.model.info.data if self.model else ModelInfo.data
        if isinstance(data, str | Path):
            return find_reader(data, self.options.data_options)
        return data if isinstance(data, Dataset) else dataset_from_arrays(data)
