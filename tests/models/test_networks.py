import hashlib
import json

import pytest
from click.testing import CliRunner

from paddlecnn.cli.main import main
from paddlecnn.graph import ops
from paddlecnn.registry import finder
from paddlecnn.registry.models import load_model

BUILT_IN = [plugin.name for plugin in finder.installed("model") if plugin.built_in]

# The tutorials' own counts, and timm's.
PUBLISHED = [
    ("vgg13", 10, 10_930_922),
    ("lenet5", 10, 61_706),
    ("lenet-mnist", 10, 44_426),
    ("cifarnet", 10, 65_706),
    ("alexnet", 1000, 62_378_344),
    ("catdognet", 2, 67_174_850),
    ("vgg-mini", 10, 91_962),
    ("convnet", 10, 122_570),
    ("resnet18", 1000, 11_689_512),
    ("resnet50", 1000, 25_557_032),
    ("mobilenetv3-small", 1000, 2_542_856),
    ("efficientnet-b0", 1000, 5_288_548),
    ("convnext-tiny", 1000, 28_589_128),
]

# A digest of each network's parameter names and shapes. Users' weights files depend on both.
PINNED = {
    "alexnet": "9217ce525234",
    "catdognet": "b950160c58b7",
    "cifarnet": "23bb08dd482a",
    "convnet": "502000a70318",
    "convnext-tiny": "85e948b30335",
    "efficientnet-b0": "3ec4224dbd34",
    "lenet-mnist": "a8a268edb244",
    "lenet5": "b45f8e7939c3",
    "mobilenetv3-small": "6ef9655803d9",
    "resnet18": "2f663a174b9c",
    "resnet50": "e4b25bf41c15",
    "speednet": "606595aa2079",
    "vgg-mini": "bb284a0d8b85",
    "vgg13": "efb1f85b4644",
}


def native(name, classes=10):
    model = load_model(f"{name}@paddlecnn")
    return model.build(model.info.input, classes)


@pytest.mark.parametrize(("name", "classes", "count"), PUBLISHED)
def test_summary_gives_the_published_count(name, classes, count):
    result = CliRunner().invoke(main, ["summary", name, "--classes", str(classes), "--json"])
    summary = json.loads(result.stdout)
    assert summary["parameters"] == count
    assert sum(layer["parameters"] for layer in summary["layers"]) == count


@pytest.mark.parametrize("name", BUILT_IN)
def test_parameter_names_and_shapes_do_not_change(name):
    lines = sorted(f"{p.name} {p.shape}" for p in native(name).parameters.values())
    assert hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12] == PINNED[name], lines


def test_alexnet_has_the_lectures_maps():
    graph = native("alexnet")
    windows = [graph.shapes[n.name] for n in graph.nodes if isinstance(n.op, ops.Window)]
    assert windows == [
        (96, 55, 55), (96, 27, 27), (256, 27, 27), (256, 13, 13),
        (384, 13, 13), (384, 13, 13), (256, 13, 13), (256, 6, 6),
    ]  # fmt: skip


@pytest.mark.parametrize("name", BUILT_IN)
def test_any_network_takes_grey_oblong_images_and_any_class_count(name):
    graph = load_model(name).build((1, 70, 91), 3)
    assert graph.shapes[graph.output] == (3,)
    assert graph.head.op.features == 3


@pytest.mark.parametrize("input", [(1, 20, 20), (1, 28, 28), (3, 32, 32), (3, 224, 300)])
def test_speednet_keeps_its_parameters_at_any_size(input):
    build = load_model("speednet", {"size": "tiny"}).build
    assert build(input, 10).trainable_count == build((input[0], 32, 32), 10).trainable_count


def test_speednet_trains_no_whitening_filter_and_no_scale():
    graph = load_model("speednet", {"widths": "8,16"}).build((3, 32, 32), 10)
    frozen = {
        name for name, p in graph.parameters.items() if p.role == "weight" and not p.trainable
    }
    norms = {f"{n.name}.weight" for n in graph.nodes if isinstance(n.op, ops.BatchNorm)}
    assert frozen == {"whiten.weight", *norms}
    assert graph.parameters["head.weight"].shape == (10, 16)


def test_a_small_input_names_the_layer_and_the_smallest_that_fits():
    result = CliRunner().invoke(main, ["summary", "alexnet", "--input", "3x32x32"])
    assert result.exit_code == 1
    assert "max_pool2" in result.stderr
    assert "--input 3x67x67" in result.stderr
    assert CliRunner().invoke(main, ["summary", "alexnet", "--input", "3x67x67"]).exit_code == 0
    assert CliRunner().invoke(main, ["summary", "alexnet", "--input", "3x66x66"]).exit_code == 1


def test_summary_shows_each_layers_output_and_weights():
    lines = [
        line.split() for line in CliRunner().invoke(main, ["summary", "lenet5"]).stdout.splitlines()
    ]
    assert ["conv1", "conv", "5x5", "6x28x28", "6x1x5x5", "+", "6", "156"] in lines
    assert ["61,706", "trainable", "parameters"] in lines
