"""The trainer, which takes a job from its initial weights to its finished model, in a worker."""

import dataclasses
import time
from functools import partial

from msgspec.structs import replace
from safetensors import numpy as safetensors

from paddlecnn.backend.lowering import nn_layer
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.ops import format_shape
from paddlecnn.graph.weights import Defaults, initial_weights
from paddlecnn.results import Evaluation
from paddlecnn.training import checkpoint, finetune, preflight, recipes
from paddlecnn.training.checkpoint import BEST, Checkpoint, SaveTimer
from paddlecnn.training.epochs import EpochLoop
from paddlecnn.training.evaluate import Evaluator, standard_error
from paddlecnn.training.events import Stopped
from paddlecnn.training.finish import finish
from paddlecnn.training.frozen import FrozenModel
from paddlecnn.training.job import Job, TrainedModel, WorkerContext, training_sample
from paddlecnn.training.schedule import Position


class Trainer:
    def __init__(self, job: Job, context: WorkerContext) -> None:
        self.job, self.data, self.options = job, job.data, job.options
        self.context, self.group, self.tell = context, context.group, context.tell

    def train(self) -> TrainedModel:
        """The whole run. With given weights, it fits a head, and then may fine-tune in steps."""
        preflight.check_memory(self.job.graph, 2, self.context)  # Before its weights are drawn.
        self.run, self.tensors = self._resume() if self.job.resumed else self._start()
        graph = self.run.graph
        self.tell(
            f"Model: {self.run.origin['model']}, {graph.trainable_count:,} parameters, "
            f"input {format_shape(graph.input)}."
        )
        preflight.check_disk(graph, self.context)
        self.saves = SaveTimer(graph)
        self.frozen: FrozenModel | None = None
        has_plan = self.run.plan is not None or self._fit_head()
        while has_plan:
            has_plan = self._follow_plan()
        return finish(self.job, self.run, self.tensors, self.evaluator, self.frozen)

    # Setting up

    def _start(self) -> tuple[Checkpoint, Weights]:
        job, (graph, weights) = self.job, self._initial_weights()
        head_first = finetune.starts_with_head(job, graph)
        run = Checkpoint(
            options=job.options,
            origin=job.origin,
            preprocessing=job.data.preprocessing,
            data=job.data.record,
            graph=graph,
            plan=None if head_first else recipes.make_plan(job, graph, weights, self.context),
            position=Position(),
            own_head_images=job.own_head_images,
            task=job.task.name,
        )
        return run, weights

    def _resume(self) -> tuple[Checkpoint, Weights]:
        run = replace(checkpoint.read_checkpoint(self.context.out), options=self.options)
        started = self.context.started - run.position.seconds
        self.context = dataclasses.replace(self.context, started=started)
        self.tell(f"Resuming at step {run.position.step:,}, {run.position.done:.0%} done.")
        return run, checkpoint.read_state(self.context.out)

    def _initial_weights(self) -> tuple[Graph, Weights]:
        job, seed, given = self.job, self.options.seed, self.job.weights
        if job.factory:
            graph, drawn = nn_layer.describe(job.graph, job.factory, seed)
            fitting = {n: w for n, w in given.items() if n in drawn and w.shape == drawn[n].shape}
            return graph, drawn | fitting
        defaults = Defaults()
        if t := job.tutorial:
            defaults = Defaults(t.conv_init, t.linear_init, t.linear_init, t.bias_init)
        sample = training_sample(job.data)
        return job.graph, initial_weights(job.graph, seed, sample, defaults, given=given)

    def _from_leader(self, run: Checkpoint, tensors: Weights) -> tuple[Checkpoint, Weights]:
        """Another machine may round differently, so every rank starts from rank 0's numbers."""
        if self.group.size == 1:
            return run, tensors
        leaders = checkpoint.decode(self.group.from_leader(checkpoint.encode(run)))
        same = (leaders.data, leaders.graph.shapes) == (run.data, run.graph.shapes)
        if self.group.any(not same or leaders.options.seed != run.options.seed):
            raise PaddleCNNError("The ranks differ in data, model or seed. Give each the same.")
        return leaders, safetensors.load(self.group.from_leader(safetensors.save(tensors)))

    # Training

    def _follow_plan(self) -> bool:
        """Train the plan's epochs. Returns whether another step of fine-tuning follows."""
        self.run, self.tensors = self._from_leader(self.run, self.tensors)
        plan, position = self.run.plan, self.run.position
        assert plan
        job = finetune.with_held_out(self.job) if plan.layers else self.job
        loop = EpochLoop(job, self.context, self.run, self.tensors, self.saves)
        self.tensors, self.evaluator = {}, loop.evaluator  # The loop has its own copy.
        self.tensors, position.best_epoch = loop.train()
        del loop  # What follows needs the memory more.
        if position.best_epoch <= plan.first_epoch:
            self.tell("That step was not better on the held-out images, so it is dropped.")
            return False
        self.frozen, position.cross_validation, position.kept = None, None, plan.layers
        if not plan.layers:
            return False
        validation = job.data.validation
        evaluation = self.evaluator.evaluate(self.tensors, validation) if validation else None
        if step := self._next_step(evaluation):
            self._plan_step(step, self.tensors, evaluation)
        return step is not None

    def _fit_head(self) -> bool:
        """Put a head on the frozen layers. Returns whether a step of fine-tuning follows."""
        self.tell("Computing the frozen layers' features, and fitting a head on them.")
        position, graph = self.run.position, self.run.graph
        as_started = replace(self.run, position=Position())
        save = partial(self._save_features_phase, as_started, self.tensors)
        frozen = FrozenModel(self.job, self.context, graph, self.tensors, save)
        graph, self.tensors = frozen.network()
        self.frozen, self.run = frozen, replace(self.run, graph=graph)
        self.evaluator = Evaluator(self.job, graph, self.context)
        position.kept, position.features = "head", frozen.head.describe()
        position.cross_validation = frozen.cross_validation
        self.tell(f"The head reads {position.features}.")
        task, classes = self.job.task, len(self.data.classes)
        overall = frozen.cross_validated(frozen.scored) if frozen.is_checked else None
        position.cv_score = task.score(overall, balanced=False) if overall else None
        position.thresholds = task.choose_thresholds(overall, classes)
        step = None if frozen.ran_out_of_time else self._next_step(overall)
        if not step:
            return False
        if overall:
            self.tell(f"The head's cross-validated {task.score_name} is {task.describe(overall)}.")

        # The step starts from a head that has not seen the images on which it is judged.
        held, start = finetune.held_out_rows(self.data, self.options.seed), self.tensors
        to_beat = None
        if validation := self.data.validation:
            to_beat = self.evaluator.evaluation(frozen.logits(validation)[:1], validation)
        elif held.any():
            to_beat, start = frozen.cross_validated(held), start | frozen.head_weights_from(~held)
        frozen.extractor.release()
        self._plan_step(step, start, to_beat)
        return True

    def _save_features_phase(self, start: Checkpoint, given: Weights) -> None:
        """The features so far are in the cache, so this checkpoint is the run as it started.

        The test images' features come last, and by then a step may have saved a later one.
        """
        stopping = self.context.asked_to_stop()
        due = stopping or self.saves.is_due(start.position, epoch_over=False)
        surpassed = self.run.plan and (self.context.out / checkpoint.FILE).exists()
        if due and self.group.leads and not surpassed:
            with self.saves.saving():
                start.position.seconds = time.time() - self.context.started
                checkpoint.write_checkpoint(self.context.out, start, given)
        if stopping and self.group.leads:
            raise Stopped("Stopped on request, while the frozen layers computed their features.")

    def _next_step(self, evaluation: Evaluation | None) -> finetune.Step | None:
        kept = self.run.position.kept
        assert kept
        score = self.evaluator.score(evaluation) if evaluation else None
        return finetune.next_step(self.job, self.context, self.run.graph, kept, score)

    def _plan_step(self, step: finetune.Step, start: Weights, to_beat: Evaluation | None) -> None:
        """Plan to train from `start`. The present weights stay the best until they are beaten."""
        position, job = self.run.position, finetune.with_held_out(self.job)
        plan = finetune.plan_step(step, job, self.context, self.run.graph, start)
        plan = replace(plan, first_epoch=len(position.history.epochs))
        position.step = plan.first_epoch * plan.batching.steps_per_epoch(len(job.data.train))
        position.done, best = 0.0, {}
        if to_beat:
            position.best_score, best = self.evaluator.score(to_beat), self.tensors
            if not finetune.is_forced(self.options):
                position.best_score += standard_error(position.best_score, to_beat.estimate.groups)
        self.run = replace(self.run, plan=plan)
        self.tensors = start | {name + BEST: value for name, value in best.items()}
