"""Trains the epochs of one plan, saves checkpoints, and chooses the weights to keep."""

import itertools
import math
import time
from contextlib import closing

import numpy as np

from paddlecnn.backend.runtime import settings
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.data.parallel import prefetched
from paddlecnn.graph.graph import Weights
from paddlecnn.results import EpochMetrics, StepMetrics
from paddlecnn.training import checkpoint, finetune, preflight
from paddlecnn.training.augmenting import training_batches
from paddlecnn.training.checkpoint import BEST, Checkpoint, SaveTimer
from paddlecnn.training.evaluate import Evaluator, standard_error
from paddlecnn.training.events import Diverged, Stopped
from paddlecnn.training.job import Job, WorkerContext
from paddlecnn.training.schedule import Clock


class EpochLoop:
    """It moves `run.position` on. `tensors` are the weights, and all else that a checkpoint has."""

    def __init__(
        self, job: Job, context: WorkerContext, run: Checkpoint, tensors: Weights, saves: SaveTimer
    ) -> None:
        assert run.plan
        self.run, self.plan, self.position, self.saves = run, run.plan, run.position, saves
        self.context, self.group, self.tell = context, context.group, context.tell
        self.options = job.options
        choices = "; ".join(map(" ".join, self.plan.describe().items()))
        self.tell(f"Recipe {self.options.recipe}: {choices}.")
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

    def train(self) -> tuple[Weights, int]:
        """Train to the plan's end. Returns the weights to keep, and their epoch."""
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
        return self._choose_weights()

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

    @property
    def _step_must_pay(self) -> bool:
        return bool(self.plan.layers) and not finetune.is_forced(self.options)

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
