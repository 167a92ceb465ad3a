"""The trainer, which takes a job from its initial weights to its finished model, in a worker."""

import itertools
import math
import time
from contextlib import closing

import numpy as np
from msgspec.structs import replace
from safetensors import numpy as safetensors

from paddlecnn.backend.lowering import nn_layer
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.versions import VERSION
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.data.batches import Batches
from paddlecnn.data.parallel import prefetched
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.ops import format_shape
from paddlecnn.graph.weights import Defaults, initial_weights
from paddlecnn.results import EpochMetrics, StepMetrics
from paddlecnn.training import checkpoint, finetune, preflight, recipes
from paddlecnn.training.checkpoint import BEST, Checkpoint, SaveTimer
from paddlecnn.training.evaluate import Evaluator, Logits, clearly_better, fit_temperature
from paddlecnn.training.events import Diverged, Stopped
from paddlecnn.training.job import Job, TrainedModel, WorkerContext, training_sample
from paddlecnn.training.schedule import Clock, Position


class Trainer:
    def __init__(self, job: Job, context: WorkerContext) -> None:
        self.job, self.data, self.options = job, job.data, job.options
        self.context, self.group, self.tell = context, context.group, context.tell

    def train(self) -> TrainedModel:
        """The whole run: set up, train the epochs, choose the weights, and finish."""
        preflight.check_memory(self.job.graph, 2, self.context)  # Before its weights are drawn.
        run, tensors = self._resume() if self.job.resumed else self._start()
        self.tell(
            f"Model: {run.origin['model']}, {run.graph.trainable_count:,} parameters, "
            f"input {format_shape(run.graph.input)}."
        )
        preflight.check_disk(run.graph, self.context)
        self.evaluator = Evaluator(self.job, run.graph, self.context)
        if not self.job.resumed and (head := finetune.head_to_fit(self.job, run.graph)):
            if frozen := finetune.fit_frozen(head, run, tensors, self.evaluator):
                return self._finish(run, tensors, 1, *frozen, {"fine-tune": "head"})
            run = replace(run, plan=recipes.make_plan(self.job, run.graph, tensors, self.context))
            if run.position.best_score is not None:  # The head alone is the score to beat.
                tensors |= {name + BEST: value for name, value in tensors.items()}
        run, tensors = self._from_leader(run, tensors)
        choices = run.plan.describe()
        self.tell(f"Recipe {self.options.recipe}: {'; '.join(map(' '.join, choices.items()))}.")
        self._set_up(run, tensors)
        del tensors  # The training step has its own copy.
        self._train_epochs()
        weights, epoch = self._choose_weights()
        del self.train_step  # The test needs the memory more.
        views, validation = self.options.mirror_views, None
        if self.data.validation:
            validation = self.evaluator.logits(weights, self.data.validation, views)
        test = self.evaluator.logits(weights, self.data.test, views)
        return self._finish(run, weights, epoch, validation, test, choices)

    # Setting up

    def _start(self) -> tuple[Checkpoint, Weights]:
        job, (graph, weights) = self.job, self._initial_weights()
        run = Checkpoint(
            options=job.options,
            origin=job.origin,
            preprocessing=job.data.preprocessing,
            data=job.data.record,
            graph=graph,
            plan=recipes.make_plan(job, graph, weights, self.context),
            position=Position(),
        )
        return run, weights

    def _resume(self) -> tuple[Checkpoint, Weights]:
        run = replace(checkpoint.read_checkpoint(self.context.out), options=self.options)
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

    def _set_up(self, run: Checkpoint, tensors: Weights) -> None:
        self.run, self.plan, self.position = run, run.plan, run.position
        self.best = {n.removesuffix(BEST): v for n, v in tensors.items() if n.endswith(BEST)}
        state = {name: value for name, value in tensors.items() if not name.endswith(BEST)}
        objective, batching = run.plan.objective, run.plan.batching
        preflight.check_memory(run.graph, batching.size, self.context)
        weights = {name: state[name] for name in run.graph.parameters}
        self.lowering = preflight.sound_lowering(
            self.job, self.context, run.graph, weights, run.plan
        )
        self.train_step = TrainStep(
            run.graph, state, objective, batching.size, place=self.context.place,
            lowering=self.lowering, factory=self.job.factory, group=self.group,
            loss_scale=run.position.loss_scale,
        )  # fmt: skip
        self.batches = Batches(self.data.train, batching, self.options.seed)
        self.clock = Clock(run.plan, run.position, self.job, self.context)
        self.saves = SaveTimer(self.context.started)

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
        stale = len(self.position.history.epochs) - self.position.best_epoch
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
        position.history.steps.append(
            StepMetrics(
                position.step, epoch, loss / count, correct / count, lr * self.clock.lr_factor
            )
        )

    def _end_epoch(self) -> None:
        position, weights = self.position, self._finite(self.train_step.weights())
        epoch = len(position.history.epochs) + 1
        validation = test = None
        if self.data.validation:
            evaluation = self.evaluator.evaluate(weights, self.data.validation)
            validation, score = evaluation.accuracy, self.evaluator.score(evaluation)
            if position.best_score is None or score > position.best_score:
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

    def _choose_weights(self) -> tuple[Weights, int]:
        """The last weights, unless earlier ones validated clearly better; and their epoch."""
        position, validation, last = self.position, self.data.validation, self.train_step.weights()
        epochs, best_score = len(position.history.epochs), position.best_score
        chooses = (self.plan.keep_best and self.evaluator.can_choose) or self.plan.patience
        if not chooses or not validation or best_score is None or position.best_epoch == epochs:
            return last, epochs
        score = self.evaluator.score(self.evaluator.evaluate(last, validation))
        if position.done >= 1 and not clearly_better(best_score, score, len(validation)):
            return last, epochs
        which = f"epoch {position.best_epoch}" if position.best_epoch else "the head alone"
        self.tell(f"Keeping {which}, which validated best.")
        return self.best, position.best_epoch

    def _finish(
        self,
        run: Checkpoint,
        weights: Weights,
        epoch: int,
        validation: Logits | None,
        test: Logits,
        choices: dict[str, str],
    ) -> TrainedModel:
        """Calibrate and score these weights, which are those of `epoch`, from their logits."""
        data, evaluator, history = self.data, self.evaluator, run.position.history
        temperature, validated = 1.0, None
        if validation is not None and data.validation:
            validated = evaluator.evaluation(validation[:1], data.validation).accuracy
            if run.plan.calibrate and evaluator.can_choose:
                temperature = fit_temperature(validation, data.validation.labels)
        single_view = evaluator.evaluation(test[:1], data.test).accuracy
        if epoch:
            kept = history.epochs[epoch - 1]
            history.epochs[epoch - 1] = replace(kept, test_accuracy=single_view)
        environment = {
            "paddle": VERSION,
            "place": self.context.place,
            "processes": self.group.size,
            "threads": settings.current.threads,
        }
        evaluation = evaluator.evaluation(test, data.test, temperature)
        return TrainedModel(
            run.graph, weights, temperature, history, evaluation, single_view, validated, choices,
            environment,
        )  # fmt: skip
