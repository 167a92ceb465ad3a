"""The trainer, which takes a job from its initial weights to its finished model, in a worker."""

import dataclasses
import itertools
import math
import time
from contextlib import closing

import numpy as np
from msgspec.structs import replace
from safetensors import numpy as safetensors

from paddlecnn.backend.lowering import nn_layer
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.data.image_set import ImageSet
from paddlecnn.data.parallel import prefetched
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.ops import format_shape
from paddlecnn.graph.weights import Defaults, initial_weights
from paddlecnn.results import EpochMetrics, Evaluation, StepMetrics
from paddlecnn.tasks import Floats
from paddlecnn.training import calibration, checkpoint, finetune, preflight, recipes
from paddlecnn.training.augmenting import training_batches
from paddlecnn.training.checkpoint import BEST, Checkpoint, SaveTimer
from paddlecnn.training.evaluate import Evaluator, standard_error
from paddlecnn.training.events import Diverged, Stopped
from paddlecnn.training.frozen import FrozenModel
from paddlecnn.training.job import Job, TrainedModel, WorkerContext, training_sample
from paddlecnn.training.schedule import Clock, Position
from paddlecnn.training.unsure import unsure_rule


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
        has_epochs = self.run.plan is not None or self._fit_head()
        while has_epochs:
            self._set_up_epochs()
            self._train_epochs()
            has_epochs = self._end_plan()
        return self._finish()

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

    def _set_up_epochs(self) -> None:
        self.run, tensors = self._from_leader(self.run, self.tensors)
        self.tensors = {}  # The training step will have its own copy.
        assert self.run.plan
        self.plan, self.position = self.run.plan, self.run.position
        choices = "; ".join(map(" ".join, self.plan.describe().items()))
        self.tell(f"Recipe {self.options.recipe}: {choices}.")
        job = finetune.with_held_out(self.job) if self.plan.layers else self.job
        self.data, graph, size = job.data, self.run.training_graph, self.plan.batching.size
        self.best = {n.removesuffix(BEST): v for n, v in tensors.items() if n.endswith(BEST)}
        state = {name: value for name, value in tensors.items() if not name.endswith(BEST)}
        preflight.check_memory(graph, size, self.context)
        weights = {name: state[name] for name in graph.parameters}
        self.lowering = preflight.sound_lowering(job, self.context, graph, weights, self.plan)
        self.train_step = TrainStep(
            graph, state, self.plan.objective, size, place=self.context.place,
            lowering=self.lowering, factory=job.factory, group=self.group,
            loss_scale=self.position.loss_scale,
        )  # fmt: skip
        self.evaluator = Evaluator(job, self.run.graph, self.context)
        self.batches = training_batches(job, self.plan.batching)
        self.clock = Clock(self.plan, self.position, job, self.context, graph)

    # Fine-tuning

    def _fit_head(self) -> bool:
        """Put a head on the frozen layers. Returns whether a step of fine-tuning follows."""
        self.tell("Computing the frozen layers' features, and fitting a head on them.")
        self.position, graph = self.run.position, self.run.graph
        frozen = FrozenModel(
            self.job,
            self.context,
            graph,
            self.tensors,
            self.run.own_head_images,
            self._save_features_phase,
        )
        graph, self.tensors = frozen.network()
        self.frozen, self.run = frozen, replace(self.run, graph=graph)
        position, self.evaluator = self.position, Evaluator(self.job, graph, self.context)
        position.kept, position.features = "head", frozen.head.describe()
        position.cross_validation = frozen.cross_validation
        self.tell(f"The head reads {position.features}.")
        task, classes = self.job.task, len(self.data.classes)
        overall = frozen.cross_validated(frozen.scored) if frozen.is_checked else None
        position.cv_score = task.score(overall, balanced=False) if overall else None
        position.thresholds = task.choose_thresholds(overall, classes)
        step = self._next_step(overall)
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

    def _save_features_phase(self) -> None:
        """The features so far are in the cache, so this checkpoint needs only the given weights."""
        stopping = self.context.asked_to_stop()
        if self.group.leads and (stopping or self.saves.is_due(self.position, epoch_over=False)):
            with self.saves.saving():
                self.position.seconds = time.time() - self.context.started
                checkpoint.write_checkpoint(self.context.out, self.run, self.tensors)
        if stopping and self.group.leads:
            raise Stopped("Stopped on request, while the frozen layers computed their features.")

    def _next_step(self, evaluation: Evaluation | None) -> finetune.Step | None:
        assert self.position.kept
        score = self.evaluator.score(evaluation) if evaluation else None
        return finetune.next_step(self.job, self.context, self.run.graph, self.position.kept, score)

    def _plan_step(self, step: finetune.Step, start: Weights, to_beat: Evaluation | None) -> None:
        """Plan to train from `start`. The present weights stay the best until they are beaten."""
        position, job = self.position, finetune.with_held_out(self.job)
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

    @property
    def _step_must_pay(self) -> bool:
        return bool(self.plan.layers) and not finetune.is_forced(self.options)

    # Training

    def _train_epochs(self) -> None:
        position = self.position
        # On a CPU the cores are busy training. A GPU leaves them free to prepare its batches.
        threads = 1 if self.context.place == "cpu" else settings.current.threads
        steps = itertools.count(position.step)
        batches = prefetched(self.batches.__getitem__, steps, threads + 1, threads)
        with closing(batches):
            while position.done < 1 and not self._out_of_patience():
                began = time.time()
                self.train_step.step(*next(batches), position.step, self.clock.lr_factor)
                self.clock.advance(time.time() - began)
                stopping = self._agree_with_other_ranks()
                epoch_over = position.step % self.batches.steps_per_epoch == 0 or position.done >= 1
                if epoch_over or position.step % self.clock.curve_interval == 0:
                    self._record_steps()
                if epoch_over:
                    self._end_epoch()
                self.clock.tell_progress()
                if self.group.leads and (stopping or self.saves.is_due(position, epoch_over)):
                    self._save()
                if stopping:
                    self.group.any(True)  # No rank ends the job before the save is done.
                    raise Stopped(f"Stopped on request, after step {position.step:,}.")

    def _out_of_patience(self) -> bool:
        improved = max(self.position.best_epoch, self.plan.first_epoch)
        stale = len(self.position.history.epochs) - improved
        if not self.plan.patience or stale < self.plan.patience:
            return False
        self.tell(f"Stopping early, because validation has not improved for {stale} epochs.")
        return True

    def _agree_with_other_ranks(self) -> bool:
        """Every rank takes the leader's clock. Returns whether any was asked to stop."""
        mine = [self.position.done * self.group.leads, self.context.asked_to_stop()]
        self.position.done, stopping = self.group.sum(np.array(mine, np.float64)).tolist()
        return bool(stopping)

    def _record_steps(self) -> None:
        position, (loss, correct, count) = self.position, self.train_step.take_totals()
        if not count:
            return
        if not math.isfinite(loss):
            raise self._diverged()
        so_far = position.epoch_totals
        position.epoch_totals = so_far[0] + loss, so_far[1] + correct, so_far[2] + count
        epoch, lr = position.step / self.batches.steps_per_epoch, self.plan.lr
        lr *= self.clock.lr_factor
        metrics = StepMetrics(position.step, epoch, loss / count, correct / count, lr)
        position.history.steps.append(metrics)
        self.tell(metrics)

    def _end_epoch(self) -> None:
        position, weights = self.position, self._finite(self.train_step.weights())
        epoch = len(position.history.epochs) + 1
        validation = test = None
        if self.data.validation:
            evaluation = self.evaluator.evaluate(weights, self.data.validation)
            validation, score = evaluation.accuracy, self.evaluator.score(evaluation)
            # Among many epochs, one would beat the model before this step by luck.
            competes = position.done >= 1 or self.plan.patience or not self._step_must_pay
            if competes and (position.best_score is None or score > position.best_score):
                position.best_score, position.best_epoch, self.best = score, epoch, weights
        elif position.done < 1:  # The finished model's score is added when it is known.
            test = self.evaluator.evaluate(weights, self.data.test).accuracy
        (loss, correct, count), position.epoch_totals = position.epoch_totals, (0.0, 0, 0)
        metrics = EpochMetrics(
            epoch, position.step, self.clock.read(), loss / count, correct / count, validation, test
        )
        position.history.epochs.append(metrics)
        self.tell(metrics)

    def _save(self) -> None:
        with self.saves.saving():
            self._record_steps()
            tensors = self._finite(self.train_step.state())
            tensors |= {name + BEST: value for name, value in self.best.items()}
            self.position.loss_scale = self.train_step.loss_scale
            checkpoint.write_checkpoint(self.context.out, self.run, tensors)

    def _finite(self, tensors: Weights) -> Weights:
        if not all(np.isfinite(value).all() for value in tensors.values()):
            raise self._diverged()
        return tensors

    def _diverged(self) -> Diverged:
        lower = f"--lr {self.plan.lr / 10:.2g}"
        cause = f"The learning rate is probably too high: start a new run with {lower}."
        if self.position.step == 1:
            cause = "The learning rate cannot matter yet, so the network may divide by zero."
        elif self.lowering == "mixed":
            cause += " Or a value outgrew float16: resume with --precision float32."
        return Diverged(f"The loss is no longer a number at step {self.position.step:,}. {cause}")

    # Finishing

    def _end_plan(self) -> bool:
        """Choose the weights to keep. Returns whether another step of fine-tuning follows."""
        position, layers, validation = self.position, self.plan.layers, self.data.validation
        self.tensors, position.best_epoch = self._choose_weights()
        self.best = {}
        del self.train_step  # The test needs the memory more.
        if position.best_epoch <= self.plan.first_epoch:
            self.tell("That step was not better on the held-out images, so it is dropped.")
            return False
        self.frozen, position.cross_validation, position.kept = None, None, layers
        if not layers:
            return False
        evaluation = self.evaluator.evaluate(self.tensors, validation) if validation else None
        if step := self._next_step(evaluation):
            self._plan_step(step, self.tensors, evaluation)
        return step is not None

    def _choose_weights(self) -> tuple[Weights, int]:
        """The last weights, unless earlier ones validated clearly better; and their epoch."""
        position, validation, last = self.position, self.data.validation, self.train_step.weights()
        epochs, best_score = len(position.history.epochs), position.best_score
        if not validation or best_score is None or position.best_epoch == epochs:
            return last, epochs
        improved = position.best_epoch > self.plan.first_epoch
        if self._step_must_pay and not improved:
            return self.best, position.best_epoch
        if not (self.plan.keep_best and self.evaluator.can_choose) and not self.plan.patience:
            return last, epochs
        gain = best_score - self.evaluator.score(self.evaluator.evaluate(last, validation))
        if position.done >= 1 and gain <= standard_error(best_score, len(validation)):
            return last, epochs
        if improved:
            self.tell(f"Keeping epoch {position.best_epoch}, which validated best.")
        return self.best, position.best_epoch

    def _finish(self) -> TrainedModel:
        """Calibrate the chosen weights, fit the rule for "unsure", and score the test images."""
        position, plan, evaluator = self.position, self.run.plan, self.evaluator
        head_only = position.kept == "head"  # Cross-validation has calibrated such a head.
        data = self.job.data if head_only else self.data
        temperature, validated, caveats = 1.0, None, data.caveats
        task, validation, held_out = self.job.task, data.validation, None
        if validation:
            logits = self._logits(validation)
        if validation and len(validation) >= calibration.LEAST_IMAGES and not head_only:
            if plan and plan.calibrate:
                temperature = float(calibration.calibrate(task, logits, validation.truth)[0])
            held_out = evaluator.evaluation(logits, validation, temperature)
        elif plan and plan.calibrate and not head_only:
            caveats.append(calibration.NOT_CALIBRATED)
        thresholds = task.choose_thresholds(held_out, len(data.classes))
        evaluator.task = task.with_thresholds(position.thresholds if head_only else thresholds)
        if validation:
            validated = evaluator.evaluation(logits[:1], validation, temperature).accuracy
        if self.frozen and len(self.frozen.images) < len(data.train):
            caveats.append(
                f"--time left room for only {len(self.frozen.images):,} of the "
                f"{len(data.train):,} training images."
            )
        test = self._logits(data.test)
        single_view = evaluator.evaluation(test[:1], data.test, temperature).accuracy
        evaluation, clean = evaluator.evaluation(test, data.test, temperature), data.test_is_clean
        graph = self.run.graph
        unsure = (
            self.frozen.unsure_rule(graph) if self.frozen else unsure_rule(evaluator, self.tensors)
        )

        seconds, epochs = position.seconds, position.history.epochs
        if not epochs:
            seconds = time.time() - self.context.started
        if self.frozen and not epochs:
            epochs.append(self.frozen.as_epoch(seconds, validated, single_view))
        elif position.best_epoch:
            kept = position.best_epoch - 1
            epochs[kept] = replace(epochs[kept], test_accuracy=single_view)
        choices = plan.describe() if plan and not head_only else {}
        if position.kept:
            choices |= {"fine-tune": position.kept, "features": position.features}
        return TrainedModel(
            graph=graph,
            weights=self.tensors,
            temperature=temperature,
            history=position.history,
            seconds=seconds,
            test=evaluation,
            without_look_alikes=evaluation.subset(clean).estimate if 0 < clean.mean() < 1 else None,
            single_view_accuracy=single_view,
            validation_accuracy=validated,
            cross_validation=position.cross_validation,
            cv_score=position.cv_score if head_only else None,
            task=evaluator.task,
            unsure=unsure if task.exclusive else replace(unsure, close_ratio=None),
            caveats=caveats,
            choices=choices,
            environment=self.context.describe(),
        )

    def _logits(self, images: ImageSet) -> Floats:
        if self.frozen:  # This is quicker, and a second run finds the features in the cache.
            return self.frozen.logits(images)
        return self.evaluator.logits(self.tensors, images, self.options.mirror_views)
