"""What a run chooses when the user leaves out the network, its size or its input."""

import shlex

import numpy as np
import pytest
from PIL import Image
from training.test_given_weights import job_for
from training.tiny import labelled_images

from paddlecnn.data.appearance import appearance
from paddlecnn.data.from_arrays import dataset_from_arrays
from paddlecnn.registry.models import load_model
from paddlecnn.store.pretrained import DownloadError
from paddlecnn.training import defaults, request
from paddlecnn.training.config import parse_options


@pytest.fixture(autouse=True)
def same_speed_everywhere(monkeypatch):
    monkeypatch.setattr(defaults, "vector_instructions", lambda: "AVX-512")


def images(count, side, channels=3):
    one = np.random.default_rng(0).integers(0, 256, (1, side, side, channels), np.uint8)
    return dataset_from_arrays((one.repeat(count, 0), np.arange(count) % 2))


def options(**given):
    return parse_options({"threads": 2, "place": "cpu"} | given)


def ignore(note):
    pass


@pytest.mark.parametrize(
    ("data", "given", "model", "shape"),
    [
        ((20, 100), {}, "convnext-tiny", None),
        ((20, 100), {"time": 1}, "convnext-tiny", None),
        ((9_999, 8), {}, "convnext-tiny", None),
        ((10_000, 8, 1), {}, "speednet", (1, 20, 20)),
        ((10_000, 8), {"limit": 500}, "convnext-tiny", None),
        ((10_000, 8), {"pretrained": True}, "convnext-tiny", None),
        ((10_000, 8), {"fine_tune": "head"}, "convnext-tiny", None),
        ((10_000, 8), {"input": "1x40x30"}, "speednet", (1, 40, 30)),
        ((20, 64), {"time": 5}, "speednet", (3, 32, 32)),
        ((20, 64), {"time": 60}, "convnext-tiny", None),
    ],
)
def test_the_network_suits_the_data_and_the_time(data, given, model, shape):
    dataset, notes = images(*data), []
    chosen = defaults.choose_model(dataset, appearance(dataset), options(**given), notes.append)
    assert (chosen.model, chosen.input, chosen.pretrained) == (model, shape, model != "speednet")
    assert notes[0].startswith(f"Choosing {model}") and "because" in notes[0]


@pytest.mark.parametrize(
    ("name", "side", "channels", "pretrained", "shape"),
    [
        ("resnet18", 28, 1, True, (1, 96, 96)),
        ("resnet18", 64, 3, True, (3, 128, 128)),
        ("resnet18", 500, 3, True, (3, 224, 224)),
        ("resnet18", 48, 3, False, (3, 48, 48)),
        ("resnet18", 150, 3, False, (3, 224, 224)),
        ("speednet", 28, 1, False, (1, 32, 32)),
    ],
)
def test_the_input_suits_the_images(name, side, channels, pretrained, shape):
    dataset = images(4, side, channels)
    assert (
        defaults.choose_input(load_model(name), dataset, appearance(dataset), pretrained) == shape
    )


def test_less_time_gives_a_smaller_input():
    model, dataset = load_model("convnext-tiny"), images(600, 8)
    sides = [
        defaults.shrink_to_time(model, (3, 224, 224), dataset, options(time=time), ignore)[1]
        for time in (None, 60, 20, 1)
    ]
    assert sides == [224, 224, 160, 64]


def test_less_time_gives_a_smaller_speednet_unless_its_size_is_set():
    model, dataset = load_model("speednet"), images(50_000, 2)

    def sized(**given):
        return defaults.size_to_time(model, (3, 32, 32), dataset, options(**given), ignore)

    sizes = [sized(time=time).options["size"] for time in (8, 120, 3600)]
    assert sizes == ["micro", "small", "large"]
    assert sized(time=8, model_options={"size": "small"}) is model
    assert sized(time=8, pretrained="mine.safetensors") is model


def test_without_a_download_the_error_has_a_command_that_reads_the_same_data(tmp_path, monkeypatch):
    def offline(*arguments):
        raise DownloadError("The hub does not answer.")

    monkeypatch.setattr(request, "load_pretrained", offline)
    for number, image in enumerate(labelled_images(6)[0]):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    rows = "".join(f"{number}.png,{number % 2},{number % 3}\n" for number in range(6))
    (table := tmp_path / "my labels.csv").write_text(f"path,label,my kind\n{rows}")
    with pytest.raises(DownloadError) as error:
        job_for(None, table, data_options={"label_column": "my kind"})
    command = shlex.split(str(error.value).splitlines()[-1])
    assert command[:5] == ["paddlecnn", "train", "--model", "speednet", "--data"]
    assert command[5].endswith(table.name) and command[6:] == ["-D", "label_column=my kind"]
