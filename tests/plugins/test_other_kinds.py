"""Augmentations and callbacks as plugins: loading, listing and their conformance checks."""

import json
import threading

import numpy as np
import pytest

from paddlecnn.errors import PaddleCNNError
from paddlecnn.plugin import Callback
from paddlecnn.registry.augmentations import load_augmentation, pack
from paddlecnn.registry.callbacks import load_callback
from paddlecnn.registry.loading import is_installed_name, recorded_name, split_options
from paddlecnn.registry.models import load_model
from paddlecnn.testing import augmentation_cases, callback_cases

SOURCE = '''
    from __future__ import annotations
    from pathlib import Path
    from paddlecnn.plugin import Callback

    def darken(image, random, *, by: tuple[int, ...] = (2,)):
        """Makes it darker."""
        return image // by[-1]

    class Quiet(Callback):
        """Says nothing."""

        def __init__(self, *, folder: Path | None = None):
            self.folder = folder
'''


class Misnamed:
    def on_epoch(self, metrics):
        pass


def broken(cases):
    failed = set()
    for case in cases:
        try:
            case.run()
        except PaddleCNNError:
            failed.add(case.check.__name__)
    return failed


@pytest.mark.parametrize("case", augmentation_cases("blur") + augmentation_cases("noise"), ids=str)
def test_the_built_in_augmentations_keep_the_contract(case):
    case.run()


@pytest.mark.parametrize(
    ("text", "source", "options"),
    [
        ("blur", "blur", {}),
        ("a@b:sizes=1,2, x-y=z=1", "a@b", {"sizes": "1,2", "x-y": "z=1"}),
        (r"C:\my\a.py:f:folder=D:\logs", r"C:\my\a.py:f", {"folder": r"D:\logs"}),
    ],
)
def test_options_follow_the_name(text, source, options):
    assert split_options(text) == (source, options)


def test_installed_plugins_are_listed_described_and_given_typed_options(install, run, tmp_path):
    install("extras", SOURCE, augmentations=["darken"], callbacks=["Quiet"])
    listed = json.loads(run("plugins", "list", "--json").stdout)
    own = [(row["kind"], row["name"]) for row in listed if row["distribution"] == "extras"]
    assert own == [("augmentation", "darken"), ("callback", "Quiet")]
    assert "--callback Quiet:NAME=VALUE" in run("plugins", "show", "Quiet").stdout
    assert "Did you mean 'darken'" in run("plugins", "show", "darkn", status=1).stderr
    assert load_callback(f"Quiet:folder={tmp_path}").callback.folder == tmp_path
    assert load_augmentation("darken:by=2,4")(np.full((2, 2, 1), 8, np.uint8), None).max() == 2
    with pytest.raises(PaddleCNNError, match=r"augmentation 'darken' has no option 'buy'.*'by'"):
        load_augmentation("darken:buy=2")


def test_only_an_installed_name_is_loaded_from_a_record():
    own = [recorded_name(each) for each in ("/home/me/a.py:f:to=/x/y", lambda: 0, Callback())]
    assert own == ["a.py:f:to=/x/y", "<lambda>()", "Callback()"]
    assert not any(map(is_installed_name, own))
    assert is_installed_name(recorded_name("blur:radius=2"))


def test_a_callable_that_cannot_reach_the_worker_is_refused_at_once():
    lock = threading.Lock()
    with pytest.raises(PaddleCNNError, match="cannot be sent to the process that trains"):
        pack(lambda image, random: lock and image)


@pytest.mark.parametrize("wrong", [object(), lambda: None, lambda event: None, Misnamed])
def test_only_a_subclass_is_a_callback(wrong):
    with pytest.raises(PaddleCNNError, match=r"subclass of paddlecnn\.plugin\.Callback"):
        load_callback(wrong)


@pytest.mark.parametrize(
    ("function", "check"),
    [
        (lambda image, random: image / 255, "keeps_the_shape_and_type"),
        (lambda image, random: None, "keeps_the_shape_and_type"),
        (lambda image, random: np.rot90(image), "keeps_the_shape_and_type"),
        (lambda image, random: image[:, :, [2, 1, 0]], "keeps_the_shape_and_type"),
        (lambda image, random: image, "changes_some_images"),
        (lambda image, random: np.random.permutation(image), "depends_only_on_its_arguments"),
    ],
)
def test_each_faulty_augmentation_fails_its_check(function, check):
    assert check in broken(augmentation_cases(function))


class Misspelt(Callback):
    def on_epoch_end(self, metrics):
        pass


class NeedsValidation(Callback):
    def on_epoch(self, metrics):
        round(metrics.validation_accuracy)


class NeedsEpoch(Callback):
    def on_epoch(self, metrics):
        self.lines = []

    def close(self):
        self.lines.clear()


class NeedsEmptyFolder(Callback):
    def on_start(self, run):
        (run.model_dir / "log").mkdir()


class Tidies(Callback):
    def on_start(self, run):
        self.folder = run.model_dir

    def on_end(self, test):
        (self.folder / "report.html").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("callback", "check"),
    [
        (Misspelt, "overrides_only_known_methods"),
        (NeedsValidation, "follows_a_run_with_no_steps_or_validation"),
        (NeedsEpoch, "closes_after_a_run_that_fails_at_once"),
        (NeedsEmptyFolder, "follows_a_stopped_run_and_its_resumption"),
        (Tidies, "leaves_the_model_alone"),
    ],
)
def test_each_faulty_callback_fails_its_check(callback, check):
    assert check in broken(callback_cases(callback))


@pytest.mark.parametrize("name", ["regnety_016", "tf_efficientnetv2_s.in21k", "timm/resnet34"])
def test_a_name_of_timms_points_to_its_plugin(name):
    with pytest.raises(PaddleCNNError, match=f"--model timm -M name={name.split('/')[-1]}"):
        load_model(name)
    with pytest.raises(PaddleCNNError, match=r"lists the installed ones\.$"):
        load_model("speedynet")
