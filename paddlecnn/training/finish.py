"""Ends a run: calibrates its weights, fits the rule for "unsure", and scores the test images."""

import time

from msgspec.structs import replace

from paddlecnn.data.image_set import ImageSet
from paddlecnn.graph.graph import Weights
from paddlecnn.tasks import Floats
from paddlecnn.training import calibration
from paddlecnn.training.checkpoint import Checkpoint
from paddlecnn.training.evaluate import Evaluator
from paddlecnn.training.frozen import FrozenModel
from paddlecnn.training.job import Job, TrainedModel
from paddlecnn.training.unsure import unsure_rule


def finish(
    job: Job, run: Checkpoint, weights: Weights, evaluator: Evaluator, frozen: FrozenModel | None
) -> TrainedModel:
    """`frozen` is given if the weights are still those of its head."""

    def logits_of(images: ImageSet) -> Floats:
        if frozen:  # This is quicker, and a second run finds the features in the cache.
            return frozen.logits(images)
        return evaluator.logits(weights, images, job.options.mirror_views)

    position, task, context = run.position, job.task, evaluator.context
    head_only = position.kept == "head"  # Cross-validation has calibrated such a head.
    plan, data = (None, job.data) if head_only else (run.plan, evaluator.job.data)
    validation, temperature, held_out = data.validation, 1.0, None
    if validation:
        logits = logits_of(validation)
    if plan and validation and len(validation) >= calibration.LEAST_IMAGES:
        if plan.calibrate:
            temperature = float(calibration.calibrate(task, logits, validation.truth)[0])
        held_out = evaluator.evaluation(logits, validation, temperature)
    thresholds = task.choose_thresholds(held_out, len(data.classes))
    evaluator.task = task.with_thresholds(position.thresholds if head_only else thresholds)

    validated = None
    if validation:
        validated = evaluator.evaluation(logits[:1], validation, temperature).accuracy
    test = logits_of(data.test)
    single_view = evaluator.evaluation(test[:1], data.test, temperature).accuracy
    evaluation, clean = evaluator.evaluation(test, data.test, temperature), data.test_is_clean
    unsure = frozen.unsure_rule(run.graph) if frozen else unsure_rule(evaluator, weights)

    caveats = data.caveats
    if (plan and plan.calibrate and not held_out) or (head_only and position.cv_score is None):
        caveats.append(calibration.NOT_CALIBRATED)
    if frozen and frozen.ran_out_of_time:
        caveats.append(
            f"--time left room for only {len(frozen.images):,} of the "
            f"{len(data.train):,} training images."
        )
    epochs = position.history.epochs
    seconds = position.seconds if epochs else time.time() - context.started
    if frozen and not epochs:
        epochs.append(frozen.as_epoch(seconds, validated, single_view))
    elif position.best_epoch:
        kept = position.best_epoch - 1
        epochs[kept] = replace(epochs[kept], test_accuracy=single_view)
    choices = plan.describe() if plan else {}
    if position.kept:
        choices |= {"fine-tune": position.kept, "features": position.features}
    return TrainedModel(
        graph=run.graph,
        weights=weights,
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
        environment=context.describe(),
    )
