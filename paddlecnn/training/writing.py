"""Turns a trained model into its model directory."""

from pathlib import Path
from typing import Any

from paddlecnn import __version__
from paddlecnn.data import locations
from paddlecnn.multi_label import MultiLabelEvaluation
from paddlecnn.plurals import counted
from paddlecnn.store.model_dir import write_model
from paddlecnn.training.events import duration
from paddlecnn.training.job import Job, TrainedModel

STARTS = {
    "init": "from an earlier model",
    "pretrained": "from pretrained weights",
    "scratch": "from scratch",
}


def write_reports(out: Path, job: Job, trained: TrainedModel) -> None:
    from paddlecnn.reports.run import write_run_reports

    data, options = job.data, job.options
    facts = {
        "Model": f"{job.origin['model']}, {trained.graph.trainable_count:,} parameters",
        "Start": STARTS[_start(job)],
        "Data": f"{job.data_name}, {len(data.train):,} training images",
        "Scored": counted(len(data.test), "test image"),
        "Recipe": f"{options.recipe}, seed {options.seed}",
        **{name.capitalize(): text for name, text in trained.choices.items()},
        "Training": f"{duration(trained.seconds)} on {trained.environment['place']}",
    }
    if trained.cross_validation:
        facts["Cross-validation"] = str(trained.cross_validation)
    if trained.cv_score and not trained.task.exclusive:
        facts["Cross-validation"] = f"{trained.task.score_name} {trained.cv_score:.3f}"
    if clean := trained.without_look_alikes:
        facts["Without look-alikes"] = str(clean)
    if options.mirror_views:
        facts["Views"] = f"flipped too; {trained.single_view_accuracy:.1%} with a single view"
    write_run_reports(out, trained.history, trained.test, facts, trained.caveats)


def finish_model(out: Path, job: Job, trained: TrainedModel) -> None:
    """This comes last, since model.json marks the directory as whole."""
    data, options = job.data, job.options
    provenance = {
        **_without_folders(job.origin),
        "recipe": options.recipe,
        "choices": trained.choices,
        "seed": options.seed,
        "start": _start(job),
        "data_name": job.data_name,
        "head_images": len(data.train) + job.absent_head_images,
        "test_accuracy": trained.test.accuracy,
        "test_count": trained.test.count,
        "test_interval": trained.test.interval,
        "cv_accuracy": trained.cross_validation.value if trained.cross_validation else None,
        "train_seconds": round(trained.seconds, 1),
        "caveats": trained.caveats,
        "paddlecnn": __version__,
        **trained.environment,
    }
    if isinstance(trained.test, MultiLabelEvaluation):
        provenance["mean_average_precision"] = trained.test.mean_average_precision
    write_model(
        out,
        graph=trained.graph,
        weights=trained.weights,
        classes=data.classes,
        preprocessing=data.preprocessing,
        temperature=trained.temperature,
        data=data.record,
        provenance=provenance,
        mirror_views=options.mirror_views,
        unsure=trained.unsure,
        task=trained.task,
    )
    if options.data:
        locations.remember(data.record, options.data)


def _start(job: Job) -> str:
    return "init" if job.options.init else "pretrained" if job.options.pretrained else "scratch"


def _without_folders(value: Any) -> Any:
    """A model's option may be an absolute path, and its directory is passed on."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
