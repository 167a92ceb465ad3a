"""The first step of fine-tuning: a head on the features of frozen layers."""

import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from paddlecnn.data.image_set import ImageSet, Indices
from paddlecnn.data.memory import Mask
from paddlecnn.data.splits import classes_in_turn
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.readout import add_readout
from paddlecnn.plurals import counted
from paddlecnn.results import Accuracy, EpochMetrics, Evaluation
from paddlecnn.tasks import Floats
from paddlecnn.training import calibration
from paddlecnn.training.events import Progress
from paddlecnn.training.features import FeatureExtractor, Features
from paddlecnn.training.head import MOST_IMAGES_FOR_GRIDS, HeadFitter, own_head
from paddlecnn.training.job import Job, WorkerContext
from paddlecnn.training.recipes import is_balanced
from paddlecnn.training.schedule import writing_seconds
from paddlecnn.unsure import UnsureRule, fit_unsure_rule

FITTING_SECONDS_PER_IMAGE = 2e-3


class FrozenModel:
    """Computes the training images' features, and fits the head that cross-validates best."""

    def __init__(
        self,
        job: Job,
        context: WorkerContext,
        graph: Graph,
        weights: Weights,
        between_chunks: Callable[[], None],
    ) -> None:
        assert graph.head
        self.job, self.context, self._between_chunks = job, context, between_chunks
        data, self._views = job.data, (False, True)[: 1 + job.options.mirror_views]
        readout = add_readout(graph, grids=len(data.train) <= MOST_IMAGES_FOR_GRIDS)
        self.extractor = FeatureExtractor(
            readout.graph, weights, job.options, context.place, context.tell
        )
        self._held_out = {
            images: [self._look_up(images, flipped) for flipped in self._views]
            for images in (data.validation, data.test)
            if images
        }
        self.rows, features = self._training_features()
        """The training images that the head is fitted on: all, unless --time runs out."""
        self.images = data.train.subset(self.rows)
        self.fitter = HeadFitter(
            readout, features, self.images.truth, self.images.groups, len(data.classes),
            is_balanced(data, job.options), job.task,
        )  # fmt: skip
        # A first model that was trained on an image has features that flatter it.
        new = ~data.train_seen_by_parent[self.rows] & self.fitter.testable
        self.is_checked = bool(new.sum() >= min(calibration.LEAST_IMAGES, len(new)))
        self.scored = new if self.is_checked else np.ones_like(new)
        parent = own_head(graph, weights, readout) if job.own_head_images else None
        # What that head learned from images that are not here must not be lost.
        absent = job.absent_head_images
        self.head = self.fitter.fit(self.scored, parent, absent / (absent + len(new)))
        self._given, self._head_name = weights, graph.head.name

    @property
    def ran_out_of_time(self) -> bool:
        return len(self.images) < len(self.job.data.train)

    @property
    def cross_validation(self) -> Accuracy | None:
        return self.cross_validated(self.scored).estimate if self.is_checked else None

    def cross_validated(self, chosen: Mask) -> Evaluation:
        """How the head does on these of its images, each while its group is left out."""
        task, images = self.job.task, self.images.subset(chosen)
        probabilities = task.probabilities(self.head.held_out[chosen])
        return task.evaluate(self.job.data.classes, images.truth, probabilities, images.groups)

    def network(self) -> tuple[Graph, Weights]:
        graph, head = self.fitter.network(self._head_name, self.head.linear)
        weights = self._given | head
        return graph, {name: weights[name] for name in graph.parameters}

    def head_weights_from(self, chosen: Mask) -> Weights:
        """Weights for the same graph's head, which has seen only these images."""
        linear = self.fitter.refit(self.head, chosen)
        return self.fitter.head_weights(self._head_name, linear, like=self.head.linear)

    def unsure_rule(self, graph: Graph) -> UnsureRule:
        embeddings = self.fitter.features[:, self.fitter.columns_of(self.head.linear)[1]]
        return fit_unsure_rule(graph, embeddings, self.images.labels, self.images.groups, None)

    def logits(self, images: ImageSet) -> Floats:
        """For the validation or test images, as [views, images, classes]."""
        views = []
        for features in self._held_out[images]:
            self._compute(features)
            standardized = self.fitter.standardize(self._from_all_ranks(features, len(images)))
            views.append(self.head.linear(standardized))
        return np.stack(views)

    def as_epoch(self, seconds: float, validation: float | None, test: float) -> EpochMetrics:
        """The fit as the one row of a run's history."""
        task, labels = self.job.task, self.images.truth
        probabilities = task.probabilities(self.head.linear(self.fitter.features))
        loss = float(task.losses(probabilities, self.fitter.targets).mean())
        accuracy = task.evaluate(self.job.data.classes, labels, probabilities).accuracy
        return EpochMetrics(1, 0, seconds, loss, accuracy, validation, test)

    def _look_up(self, images: ImageSet, flipped: bool = False) -> Features:
        """This rank's part of the images."""
        own = np.arange(len(images))[self.context.group.part(len(images))]
        return self.extractor.look_up(images.subset(own), flipped)

    def _from_all_ranks(self, features: Features, count: int) -> Floats:
        if (group := self.context.group).size == 1:
            return features.values
        every = np.zeros((count, features.values.shape[1]), np.float32)
        every[group.part(count)] = features.values
        return group.sum(every)

    def _training_features(self) -> tuple[Indices, Floats]:
        train, features = self.job.data.train, self._look_up(self.job.data.train)
        if cached := len(features.known) - features.missing:
            images = counted(cached, "training image")
            self.context.tell(f"The features of {images} are in the cache.")
        if self.context.group.size > 1 or not self.job.options.time:
            self._compute(features)
            return np.arange(len(train)), self._from_all_ranks(features, len(train))
        self._compute(features, classes_in_turn(train.labels), self.job.options.time)
        return np.flatnonzero(features.known), features.values[features.known]

    def _compute(
        self, features: Features, order: Indices | None = None, seconds: float | None = None
    ) -> None:
        """With `seconds`, stop in time to compute the test images' features and write the model."""
        later = sum(
            f.missing for views in self._held_out.values() for f in views if f is not features
        )
        closing_seconds = writing_seconds(self.extractor.graph)
        least, total = 2 * len(self.job.data.classes), features.missing + later
        with closing(features.compute(order)) as chunks:
            first, began = next(chunks, 0), time.time()  # The first one starts the engine too.
            for _ in chunks:
                self._between_chunks()
                left, now = features.missing + later, time.time()
                speed = (total - first - left) / max(now - began, 1e-6)
                self.context.tell(Progress(1 - left / total, speed, left / speed))
                needed = now - self.context.started + later / speed + closing_seconds
                needed += FITTING_SECONDS_PER_IMAGE * features.known.sum()
                if seconds and needed > seconds and features.known.sum() >= least:
                    break
