import numpy as np
import pytest
from inference.networks import every_op, untrained
from inference.shapes import draw_shapes
from PIL import Image

import paddlecnn
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.inference.grad_cam import GradCam
from paddlecnn.data.images.decoding import Preprocessing, decode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.inference.heatmap import Cells, last_map, spread
from paddlecnn.registry.models import load_model


def peak(heat):
    return np.array(np.unravel_index(heat.argmax(), heat.shape))


def test_the_peak_is_in_the_objects_corner(trained):
    model, (images, _, corners) = paddlecnn.load(trained), draw_shapes(100, seed=99)
    heats = [model.explain(image).heat for image in images]
    hits = sum(h.any() and (peak(h) // 16 == c).all() for h, c in zip(heats, corners, strict=True))
    print(f"{hits} of 100")
    assert hits >= 90


def test_after_global_pooling_grad_cam_is_the_heads_weights_on_the_map(model_dir):
    model = paddlecnn.load(model_dir)
    graph, weights = model.record.graph, model.engine.weights()
    image = np.random.default_rng(0).integers(256, size=graph.input, dtype="u1")
    body = graph.up_to("relu2")
    (maps,) = Forward(body, {n: weights[n] for n in body.parameters}, lowering="plain")(image[None])
    head = weights["linear1.weight"] - weights["linear1.weight"].mean(axis=0)
    wanted = np.maximum(np.tensordot(head, maps, 1) / 16, 0)
    grad_cam = GradCam(graph, weights, last_map(graph).layer)
    np.testing.assert_allclose([grad_cam(image, label) for label in range(3)], wanted, atol=1e-6)
    assert wanted.any()


def test_every_op_can_be_explained(tmp_path):
    model = paddlecnn.load(untrained(tmp_path / "model", every_op, (1, 12, 10)))
    image = draw_shapes(1, 0)[0][0]
    assert max(model.explain(image, label).heat.max() for label in model.classes) == 1


@pytest.mark.parametrize(
    ("name", "side", "step"), [("vgg13", 4, 8), ("convnet", 4, 4), ("resnet18", 7, 32)]
)
def test_the_last_map_and_how_far_apart_its_cells_lie(name, side, step):
    model = load_model(name)
    graph = model.build(model.info.input, 10)
    cells = last_map(graph)
    assert (graph.shapes[cells.layer][1:], cells.step) == ((side, side), (step, step))


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("size", [(240, 120), (120, 240)])
def test_heat_lands_on_the_part_of_the_photo_that_made_it(fit, size):
    photo, spot = np.zeros(size[::-1], "u1"), np.array(size[::-1]) // 2 + (20, -30)
    photo[spot[0] - 4 : spot[0] + 4, spot[1] - 4 : spot[1] + 4] = 255
    preprocessing = Preprocessing((1, 40, 60), fit)
    seen = decode(photo, preprocessing)[0].astype("f4")
    heat = spread(seen, Cells("images", (1, 1)), size, preprocessing)
    centre = (np.indices(heat.shape) * heat).sum(axis=(1, 2)) / heat.sum() + 0.5
    np.testing.assert_allclose(centre, spot, atol=1)


def test_a_network_without_a_map_says_so(tmp_path):
    model = paddlecnn.load(
        untrained(tmp_path / "m", lambda net, x, n: net.linear(net.flatten(x), n), (3, 3, 3))
    )
    with pytest.raises(PaddleCNNError, match="at least 4x4"):
        model.explain(np.zeros((8, 8), "u1"))


def test_the_command_writes_a_sheet_or_a_file_each(run, model_dir, photos, tmp_path):
    run("explain", model_dir, photos, "--out", tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.width > 2 * sheet.height
    (photos / "inner" / "1.png").write_bytes((photos / "10.png").read_bytes())
    run("explain", model_dir, photos, photos / "notes.txt", "--out", tmp_path / "each", status=1)
    assert len(list((tmp_path / "each").iterdir())) == 5
    again = run("explain", model_dir, photos, "--out", tmp_path / "each", status=1)
    assert "--overwrite" in again.stderr
    unknown = run("explain", model_dir, photos, "--out", tmp_path / "x", "--label", "cow", status=2)
    assert "no class 'cow'" in unknown.stderr
