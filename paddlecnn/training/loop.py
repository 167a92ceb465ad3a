"""The training loop: steps, an evaluation after each epoch, checkpoints and progress."""

import itertools
import math
import time
from contextlib import closing

import numpy as np

from paddlecnn.backend.lowering.choice import LoweringName
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.data.batches import Batches
from paddlecnn.data.parallel import prefetched
from paddlecnn.graph.graph import Weights
from paddlecnn.results import EpochMetrics, StepMetrics
from paddlecnn.training.checkpoint import BEST, Checkpoint, write_checkpoint
from paddlecnn.training.events import Diverged, Progress, Stopped, duration
from paddlecnn.training.job import Job
from paddlecnn.training.scoring import Scorer, clearly_better

CHECKPOINT_SECONDS = 180
LAST_CHECKPOINT_SECONDS = 30
SAVING_SHARE = 0.05
"""An epoch's checkpoint is skipped if saving would take more than this share of the time."""
PROGRESS_SECONDS = 0.2
CURVE_POINTS = 400


class Loop:
    def __init__(
        self, job: Job, run: Checkpoint, tensors: Weights, scorer: Scorer, lowering: LoweringName
    ) -> None:
        self.data, self.run, self.plan, self.position = job.data, run, run.plan, run.position
        self.scorer, self.station, self.tell = scorer, scorer.station, scorer.station.tell
        self.best = {n.removesuffix(BEST): v for n, v in tensors.items() if n.endswith(BEST)}
        self.train_step = TrainStep(
            run.graph,
            {name: value for name, value in tensors.items() if not name.endswith(BEST)},
            self.plan.objective,
            self.plan.batching.size,
            place=self.station.place,
            lowering=lowering,
            factory=job.factory,
            group=self.station.group,
            loss_scale=self.position.loss_scale,
        )
        self.batches = Batches(self.data.train, self.plan.batching, job.options.seed)
        self.steps = (self.plan.epochs or math.inf) * self.batches.steps_per_epoch
        self._origin = self.station.started - self.position.seconds
        self._saved_at, self._saving_seconds = self.station.started, 0.0
        self._step_seconds: float | None = None
        self._told_at = -math.inf
        self._steps_here = 0
        self._half = lowering == "mixed"

    def train(self) -> tuple[Weights, int]:
        """Run to the plan's end. Returns the weights to keep, and their epoch; 0 is the head's."""
        position = self.position
        coming = prefetched(self.batches.__getitem__, itertools.count(position.step))
        with closing(coming):
            while not self._finished():
                began = time.time()
                self.train_step.step(*next(coming), position.step, self._rate_factor())
                self._advance(time.time() - began)
                stopping = self._agree()
                epoch_over = position.step % self.batches.steps_per_epoch == 0 or position.done >= 1
                if epoch_over or position.step % self._curve_interval() == 0:
                    self._record_steps()
                if epoch_over:
                    self._end_epoch()
                self._tell_progress()
                if self.station.group.leads and (stopping or self._save_is_due(epoch_over)):
                    self._save()
                if stopping:
                    self.station.group.any(True)  # No rank ends the job before the save is done.
                    raise Stopped(f"Stopped on request, after step {position.step:,}.")
        last = self.train_step.weights()
        if not self._best_beats(last):
            return last, len(position.history.epochs)
        which = f"epoch {position.best_epoch}" if position.best_epoch else "the head alone"
        self.tell(f"Keeping {which}, which validated best.")
        return self.best, position.best_epoch

    def _agree(self) -> bool:
        """Every rank takes the leader's clock, and stops if any was asked to."""
        group = self.station.group
        mine = [self.position.done * group.leads, self.station.asked_to_stop()]
        self.position.done, stopping = group.sum(np.array(mine, np.float64)).tolist()
        return bool(stopping)

    def _save_is_due(self, epoch_over: bool) -> bool:
        since = time.time() - self._saved_at
        if since < CHECKPOINT_SECONDS and not epoch_over:
            return False
        if self.position.done >= 1:  # This one only guards the writing of the model.
            return since > LAST_CHECKPOINT_SECONDS
        return since * SAVING_SHARE > self._saving_seconds

    def _finished(self) -> bool:
        stale = len(self.position.history.epochs) - self.position.best_epoch
        if self.plan.patience and stale >= self.plan.patience and self.position.done < 1:
            self.tell(f"Stopping early: validation has not improved for {stale} epochs.")
            return True
        return self.position.done >= 1

    def _rate_factor(self) -> float:
        return self.plan.rate_factor(self.position.step, self.position.done)

    def _advance(self, seconds: float) -> None:
        position = self.position
        position.step += 1
        position.seconds = time.time() - self._origin
        self._steps_here += 1
        if self._steps_here > 1:  # The first step builds the program too.
            weight = max(1 / (self._steps_here - 1), 0.02)
            self._step_seconds = (1 - weight) * (self._step_seconds or 0) + weight * seconds
        done = position.step / self.steps
        if self.plan.seconds:
            # This step covers its share of what remains, which holds however the speed varies.
            spent = self._step_seconds or 0
            left = self.plan.seconds - position.seconds - self._closing_seconds()
            by_clock = 1.0 if left <= spent else position.done + (1 - position.done) * spent / left
            done = max(done, by_clock)
        position.done = done

    def _closing_seconds(self) -> float:
        """The last evaluations, at about a third of training's cost, and the writing of files."""
        images = len(self.data.test) + 2 * len(self.data.validation or ())
        images *= 1 + self.run.options.mirror_views
        return 1.2 + (self._step_seconds or 0) * images / self.plan.batching.size / 3

    def _curve_interval(self) -> int:
        expected = self.position.step / self.position.done if self.position.done else 0
        least = 1 if self.station.place == "cpu" else 10  # Reading the totals makes a GPU wait.
        return max(least, min(round(expected / CURVE_POINTS), 200))

    def _record_steps(self) -> None:
        position = self.position
        totals = self.train_step.take_totals()
        if not totals.images:
            return
        if not math.isfinite(totals.loss):
            raise self._diverged()
        loss, correct, images = position.epoch_totals
        position.epoch_totals = (
            loss + totals.loss,
            correct + totals.correct,
            images + totals.images,
        )
        position.history.steps.append(
            StepMetrics(
                position.step,
                position.step / self.batches.steps_per_epoch,
                totals.loss / totals.images,
                totals.correct / totals.images,
                self.plan.lr * self._rate_factor(),
            )
        )

    def _end_epoch(self) -> None:
        position, data = self.position, self.data
        weights = self._finite(self.train_step.weights())
        epoch = len(position.history.epochs) + 1
        validation = test = None
        if data.validation:
            evaluation = self.scorer.evaluate(weights, data.validation)
            validation, score = evaluation.accuracy, self.scorer.score(evaluation)
            if position.best_score is None or score > position.best_score:
                position.best_score, position.best_epoch, self.best = score, epoch, weights
        elif position.done < 1:  # The finished model's score is added when it is known.
            test = self.scorer.evaluate(weights, data.test).accuracy
        loss, correct, images = position.epoch_totals
        position.epoch_totals = 0.0, 0, 0
        position.seconds = time.time() - self._origin
        metrics = EpochMetrics(
            epoch,
            position.step,
            position.seconds,
            loss / images,
            correct / images,
            validation,
            test,
        )
        position.history.epochs.append(metrics)
        self.tell(metrics)

    def _best_beats(self, last: Weights) -> bool:
        position, validation = self.position, self.data.validation
        chooses = (self.plan.keep_best and self.scorer.can_choose) or self.plan.patience
        if not (chooses and validation and position.best_score is not None):
            return False
        if position.best_epoch == len(position.history.epochs):
            return False
        score = self.scorer.score(self.scorer.evaluate(last, validation))
        return position.done < 1 or clearly_better(position.best_score, score, len(validation))

    def _tell_progress(self) -> None:
        position, steps = self.position, self.position.history.steps[-5:]
        if not steps or not self._step_seconds or time.time() < self._told_at + PROGRESS_SECONDS:
            return
        if self._steps_here < 4:
            return
        left = (self.steps - position.step) * self._step_seconds + self._closing_seconds()
        if self.plan.seconds:
            left = min(left, max(0, self.plan.seconds - position.seconds))
        if self._told_at == -math.inf:
            self.tell(f"This will take about {duration(left)}.")
        self._told_at = time.time()
        loss, accuracy = np.mean([(m.loss, m.accuracy) for m in steps], axis=0).tolist()
        epoch = (position.step - 1) // self.batches.steps_per_epoch + 1
        speed = self.plan.batching.size / self._step_seconds
        self.tell(Progress(position.done, speed, left, epoch, loss, accuracy))

    def _save(self) -> None:
        began = time.time()
        self._record_steps()
        tensors = self._finite(self.train_step.state())
        tensors |= {name + BEST: value for name, value in self.best.items()}
        self.position.loss_scale = self.train_step.loss_scale
        write_checkpoint(self.station.out, self.run, tensors)
        self._saved_at = time.time()
        self._saving_seconds = self._saved_at - began

    def _finite(self, tensors: Weights) -> Weights:
        if not all(np.isfinite(value).all() for value in tensors.values()):
            raise self._diverged()
        return tensors

    def _diverged(self) -> Diverged:
        cause = f"The rate is probably too high: start a new run with --lr {self.plan.lr / 10:.2g}."
        if self.position.step == 1:
            cause = "That is before the rate can matter, so the network itself may divide by zero."
        elif self._half:
            cause += " Or a value outgrew float16: resume with --precision float32."
        return Diverged(f"The loss is no longer a number at step {self.position.step:,}. {cause}")
