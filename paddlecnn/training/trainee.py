"""A job from its first weights to its finished model. All of this runs in the worker process."""

import math
import time
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace
from safetensors import numpy as safetensors

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.lowering import nn_layer
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.versions import VERSION
from paddlecnn.data.image_set import ImageSet
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.ops import format_shape
from paddlecnn.graph.weights import Defaults, initial_weights
from paddlecnn.results import EpochMetrics, History
from paddlecnn.training import checkpoint, recipes, resources
from paddlecnn.training.checkpoint import BEST, Checkpoint, Position, read_checkpoint, read_state
from paddlecnn.training.events import Progress, Stopped
from paddlecnn.training.gpu_checks import check_features, sound_lowering
from paddlecnn.training.head import fit_head, head_graph
from paddlecnn.training.job import Job, sample_images
from paddlecnn.training.loop import Loop
from paddlecnn.training.outcome import Outcome
from paddlecnn.training.scoring import Array, Scorer, fit_temperature
from paddlecnn.training.station import Station

FAMILIAR = 0.95
"""A frozen head that validates this well shows that the given features suit the images."""


class Trainee:
    def __init__(self, job: Job, station: Station) -> None:
        self.job, self.station, self.tell = job, station, station.tell
        self._check_memory(job.graph, 2)  # Before its weights are drawn.
        self.graph, self.weights = (job.graph, {}) if job.resumed else self._first_weights()
        self.scorer = Scorer(job, self.graph, station, recipes.is_balanced(job.data, job.options))

    def train(self) -> Outcome:
        job, out = self.job, self.station.out
        self.tell(
            f"Model: {job.origin['model']}, {self.graph.trainable_count:,} parameters, "
            f"input {format_shape(self.graph.input)}."
        )
        if self.station.group.leads:
            resources.check_disk(self.graph, out)
        if job.resumed:
            run, tensors = replace(read_checkpoint(out), options=job.options), read_state(out)
            self.tell(f"Resuming at step {run.position.step:,}, {run.position.done:.0%} done.")
        else:
            position = Position()
            if (head := self._head_to_fit()) and (outcome := self._fit_head(head, position)):
                return outcome
            run, tensors = self._begin(position), dict(self.weights)
            if position.best_score is not None:  # The head alone is the score to beat.
                tensors |= {name + BEST: value for name, value in self.weights.items()}
        run, tensors = self._from_leader(run, tensors)
        choices = run.plan.describe()
        self.tell(
            f"Recipe {job.options.recipe}: " + "; ".join(map(" ".join, choices.items())) + "."
        )
        self._check_memory(self.graph, run.plan.batching.size)
        self.weights = {name: tensors[name] for name in self.graph.parameters}
        lowering = sound_lowering(job, self.station, self.graph, self.weights, run.plan.objective)
        loop = Loop(job, run, tensors, self.scorer, lowering)
        del tensors, self.weights  # The train_step has its own copy.
        weights, epoch = loop.train()
        del loop  # The test needs the memory more.

        views, data = job.options.mirror_views, job.data
        validation = None
        if data.validation:
            validation = self.scorer.logits(weights, data.validation, views)
        test = self.scorer.logits(weights, data.test, views)
        history, calibrate = run.position.history, run.plan.calibrate
        return self._outcome(weights, history, epoch, validation, test, choices, calibrate)

    def _check_memory(self, graph: Graph, batch_size: int) -> None:
        here = self.station
        resources.check_memory(graph, batch_size, here.place, here.group.size, here.neighbours)

    def _from_leader(self, run: Checkpoint, tensors: Weights) -> tuple[Checkpoint, Weights]:
        """Another machine may round differently, so every rank starts from rank 0's numbers."""
        group = self.station.group
        if group.size == 1:
            return run, tensors
        leaders = checkpoint.decode(group.from_leader(checkpoint.encode(run).encode()))
        same = (leaders.data, leaders.graph.shapes) == (run.data, run.graph.shapes)
        if group.any(not same or leaders.options.seed != run.options.seed):
            raise PaddleCNNError("The ranks differ in data, model or seed. Give each the same.")
        return leaders, safetensors.load(group.from_leader(safetensors.save(tensors)))

    def _first_weights(self) -> tuple[Graph, Weights]:
        job, seed = self.job, self.job.options.seed
        if job.factory:
            graph, drawn = nn_layer.describe(job.graph, job.factory, seed)
            fitting = {
                n: w for n, w in job.weights.items() if n in drawn and w.shape == drawn[n].shape
            }
            return graph, drawn | fitting
        defaults = Defaults()
        if t := job.tutorial:
            defaults = Defaults(t.conv_init, t.linear_init, t.linear_init, t.bias_init)
        sample = sample_images(job.data)
        return job.graph, initial_weights(job.graph, seed, sample, defaults, given=job.weights)

    def _begin(self, position: Position) -> Checkpoint:
        job = self.job
        if job.tutorial:
            plan = recipes.tutorial_plan(job.tutorial, job.data, job.options)
        else:
            plan = recipes.auto_plan(self.graph, self.weights, job.data, job.options)
        return Checkpoint(
            options=job.options,
            origin=job.origin,
            preprocessing=job.data.preprocessing,
            data=job.data.record,
            graph=self.graph,
            plan=plan,
            position=position,
        )

    def _head_to_fit(self) -> Graph | None:
        """The head, if the rest of the weights are given and it is new or is all that trains."""
        head, asked = head_graph(self.graph), self.job.options.fine_tune == "head"
        if asked and head is None:
            raise UsageError("--fine-tune head needs a builder model that ends in a linear layer.")
        new = head and self.job.weights and not head.parameters.keys() <= self.job.weights.keys()
        return head if asked or new else None

    def _fit_head(self, head: Graph, position: Position) -> Outcome | None:
        """Fit the head on frozen features. Returns the outcome if that is the whole run."""
        data, options = self.job.data, self.job.options
        assert self.graph.head
        self.tell("Computing the frozen layers' features once, and fitting the head on them.")
        body = self.graph.up_to(self.graph.head.inputs[0])
        given = {name: self.weights[name] for name in body.parameters}
        check_features(self.job, self.station.place, body, given)
        forward = Forward(body, given, self.station.place, options.lowering)
        features = self.scorer.outputs(forward, data.train, watch=self._watcher())[0]
        fitted, steps = fit_head(
            head, features, data.train.labels, self.scorer.balanced, options.seed
        )
        self.weights |= fitted
        classify = Forward(head, fitted)

        def logits(images: ImageSet) -> Array:
            views = self.scorer.outputs(forward, images, options.mirror_views)
            return np.stack([classify(view[:, :, None, None]) for view in views])

        validation = accuracy = None
        if data.validation:
            validation = logits(data.validation)
            evaluation = self.scorer.evaluation(validation[:1], data.validation)
            accuracy, position.best_score = evaluation.accuracy, self.scorer.score(evaluation)
            self.tell(f"The head alone validates at {position.best_score:.1%}.")
        poor = position.best_score is not None and position.best_score < FAMILIAR
        unfamiliar = self.station.group.any(poor and self.scorer.can_choose)
        last, seconds = steps[-1], time.time() - self.station.started
        if options.fine_tune == "head" or not (options.fine_tune == "all" or unfamiliar):
            self.tell("Keeping the other layers frozen; --fine-tune all would train them too.")
        elif self.station.group.any(seconds >= (options.time or math.inf)):
            self.tell("Keeping the other layers frozen, since --time has run out.")
        else:
            self.tell("Going on to train every layer; --fine-tune head would stop here.")
            return None
        history = History(
            steps, [EpochMetrics(1, last.step, seconds, last.loss, last.accuracy, accuracy)]
        )
        return self._outcome(
            self.weights, history, 1, validation, logits(data.test), {"fine-tune": "head"}
        )

    def _watcher(self) -> Callable[[float], None]:
        """Tells of the features' progress, and stops on request: there is nothing to save yet."""
        began, count = time.time(), len(self.job.data.train)

        def watch(done: float) -> None:
            if self.station.asked_to_stop():
                raise Stopped("Stopped on request, before the first checkpoint.")
            seconds = max(time.time() - began, 1e-6)
            self.tell(Progress(done, count * done / seconds, seconds * (1 - done) / done))

        return watch

    def _outcome(
        self,
        weights: Weights,
        history: History,
        epoch: int,
        validation: Array | None,
        test: Array,
        choices: dict[str, str],
        calibrate: bool = True,
    ) -> Outcome:
        """`validation` and `test` are the logits of these weights, which are those of `epoch`."""
        data, temperature, validated = self.job.data, 1.0, None
        if validation is not None and data.validation:
            validated = self.scorer.evaluation(validation[:1], data.validation).accuracy
            if calibrate and self.scorer.can_choose:
                temperature = fit_temperature(validation, data.validation.labels)
        single_view = self.scorer.evaluation(test[:1], data.test).accuracy
        if epoch:
            history.epochs[epoch - 1] = replace(
                history.epochs[epoch - 1], test_accuracy=single_view
            )
        environment = {
            "paddle": VERSION,
            "place": self.station.place,
            "processes": self.station.group.size,
            "threads": settings.current.threads,
        }
        evaluation = self.scorer.evaluation(test, data.test, temperature)
        return Outcome(
            self.graph, weights, temperature, history, evaluation, single_view, validated, choices,
            environment,
        )  # fmt: skip
