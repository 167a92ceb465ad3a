import io
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from inference.networks import lively_weights, save, small, untrained
from PIL import Image

import paddlecnn
from paddlecnn.backend.forward import Forward
from paddlecnn.backend.inference.allowed_ops import unlisted_ops
from paddlecnn.backend.inference.saving import save_inference
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.runtime.versions import PADDLE_3
from paddlecnn.data.images.decoding import BadImage, decode
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.builder import build_graph
from paddlecnn.inference.streaming import decoding
from paddlecnn.store.files import checksum
from paddlecnn.tasks import softmax

PROGRAM = "inference.json" if PADDLE_3 else "inference.pdmodel"


def noise(count, shape=(3, 16, 16)):
    return np.random.default_rng(count).integers(256, size=(count, *shape), dtype="u1")


def reference_probabilities(model, images):
    return softmax(Forward(model.record.network, model.engine.weights(), lowering="plain")(images))


def reseal(folder, *names):
    """Put the files' present checksums in model.json, as a forger would."""
    record = json.loads((folder / "model.json").read_text("utf-8"))
    record["checksums"] = {k: v for k, v in record["checksums"].items() if k != PROGRAM}
    record["checksums"] |= {name: checksum(folder / name) for name in names}
    (folder / "model.json").write_text(json.dumps(record))


def test_every_form_of_an_image_gives_one_answer(model_dir, photos):
    model, path = paddlecnn.load(model_dir), photos / "1.png"
    image = Image.open(io.BytesIO(path.read_bytes()))
    array = np.asarray(image)
    forms = [
        path,
        str(path),
        path.read_bytes(),
        image,
        array,
        array / 255,
        array.transpose(2, 0, 1),
    ]
    pixels = decode(path, model.preprocessing)[None]
    (wanted,) = reference_probabilities(model, pixels)
    answers = [*map(model.predict, forms), *model.predict(forms), *model.predict(iter(forms))]
    answers += [*model.predict(array[None]), *model.predict(pixels)]
    assert len(answers) == 23
    for answer in answers:
        np.testing.assert_allclose(answer.probabilities, wanted, atol=1e-5)
        assert answer.label == model.classes[wanted.argmax()]
    assert model.predict([]) == []


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_batch_of_grey_images_means_what_it_means_in_training(tmp_path, count):
    model = paddlecnn.load(untrained(tmp_path / "model", input=(1, 16, 16)))
    images = noise(count, (16, 16))
    images[0] = images[0] % 2  # Alone and as floats, this one would seem to run from 0 to 1.
    for batch in (images, images.astype("f4")):
        answers = [answer.probabilities for answer in model.predict(batch)]
        np.testing.assert_allclose(answers, model.probabilities(images[:, None]), atol=1e-5)


def test_bad_arguments_are_named(model_dir, photos):
    model = paddlecnn.load(model_dir)
    with pytest.raises(BadImage, match=r"notes\.txt"):
        model.predict([photos / "1.png", photos / "notes.txt"])
    with pytest.raises(BadImage):
        model.predict(None)
    with pytest.raises(UsageError, match="Nx3x16x16"):
        model.probabilities(noise(2, (3, 8, 8)))
    with pytest.raises(UsageError, match="auto, cpu"):
        paddlecnn.load(model_dir, "tpu")


@pytest.mark.parametrize("name", [PROGRAM, "inference.pdiparams"])
@pytest.mark.parametrize("missing", [False, True])
def test_paddle_never_sees_a_damaged_inference_model(model_dir, tmp_path, name, missing):
    folder, notes = shutil.copytree(model_dir, tmp_path / "copy"), []
    (folder / name).unlink() if missing else os.truncate(folder / name, 40)
    model = paddlecnn.load(folder, notify=notes.append)
    wanted = paddlecnn.load(model_dir).probabilities(noise(1))
    np.testing.assert_allclose(model.probabilities(noise(1)), wanted, atol=1e-5)
    assert model.engine.saved is None
    assert len(notes) == 1 and "does not match" in notes[0]


def test_an_edited_graph_is_what_runs(model_dir, tmp_path):
    folder = shutil.copytree(model_dir, tmp_path / "copy")
    record = json.loads((folder / "model.json").read_text("utf-8")) | {"temperature": 1e6}
    (folder / "model.json").write_text(json.dumps(record))
    np.testing.assert_allclose(paddlecnn.load(folder).probabilities(noise(1)), 1 / 3, atol=1e-4)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_program_with_other_ops_is_not_run(model_dir, tmp_path, legacy):
    folder, notes = shutil.copytree(model_dir, tmp_path / "copy"), []
    model = paddlecnn.load(folder)
    save_inference(model.record.network, model.engine.weights(), folder, legacy)
    program = folder / ("inference.pdmodel" if legacy else PROGRAM)
    assert unlisted_ops(program) == []
    program.write_bytes(program.read_bytes().replace(b"relu", b"save"))
    reseal(folder, program.name, "inference.pdiparams")
    assert paddlecnn.load(folder, notify=notes.append).engine.saved is None
    assert "does not run (save)" in notes[0]


def test_a_program_of_the_other_paddle_classifies(model_dir, tmp_path):
    folder, notes = shutil.copytree(model_dir, tmp_path / "copy"), []
    model, other = paddlecnn.load(model_dir), "inference.pdmodel" if PADDLE_3 else "inference.json"
    if PADDLE_3:
        save_inference(model.record.network, model.engine.weights(), folder, legacy=True)
    else:  # Paddle 2 cannot write one, and must not read one.
        (folder / other).write_text('{"program": {"regions": []}}')
    (folder / PROGRAM).unlink()
    reseal(folder, other, "inference.pdiparams")
    moved = paddlecnn.load(folder, notify=notes.append)
    np.testing.assert_allclose(
        moved.probabilities(noise(2)), model.probabilities(noise(2)), atol=1e-5
    )
    assert (moved.engine.saved is not None) == PADDLE_3 and not notes


def test_plain_paddle_code_gives_the_same_probabilities(trained):
    config = paddle.inference.Config(str(trained / PROGRAM), str(trained / "inference.pdiparams"))
    predictor, images = paddle.inference.create_predictor(config), noise(5, (3, 32, 32))
    predictor.get_input_handle("images").copy_from_cpu(images.astype("f4") / 255)
    predictor.run()
    found = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    np.testing.assert_allclose(found, paddlecnn.load(trained).probabilities(images), atol=1e-5)


def test_mirrored_views_average_two_answers(tmp_path):
    folder, images = untrained(tmp_path / "model", mirror_views=True), noise(3)
    single = paddlecnn.load(folder, mirror_views=False)
    views = single.probabilities(images), single.probabilities(images[..., ::-1])
    assert np.abs(views[0] - views[1]).max() > 1e-3
    np.testing.assert_allclose(
        paddlecnn.load(folder).probabilities(images), sum(views) / 2, atol=1e-6
    )


def test_a_diverged_model_names_no_class(tmp_path):
    graph = build_graph(small, (3, 16, 16), 2)
    weights = lively_weights(graph)
    weights["linear1.bias"][0] = np.nan
    with pytest.raises(PaddleCNNError, match="gives NaN"):
        paddlecnn.load(save(tmp_path / "model", graph, weights, ("a", "b"))).predict(noise(1))


def test_threads_that_share_a_model_get_their_own_answers(model_dir):
    model, images = paddlecnn.load(model_dir), noise(200)
    with ThreadPoolExecutor(4) as pool:
        found = [prediction.probabilities for prediction in pool.map(model.predict, images)]
    np.testing.assert_allclose(found, reference_probabilities(model, images), atol=1e-5)


def test_memory_is_flat_over_100_000_predictions(model_dir):
    model, images = paddlecnn.load(model_dir), noise(64)

    def resident_after(count):
        done = calls = 0
        while done < count:
            calls += 1
            done += len(model.predict(images[: calls % 64 + 1]))
        return psutil.Process().memory_info().rss

    settled = resident_after(5_000)
    assert resident_after(100_000) - settled < 5 << 20


def test_the_callers_process_is_left_as_it_was(model_dir, photos):
    script = """if True:
        import signal, sys, matplotlib, paddlecnn
        matplotlib.use("svg")
        mine = lambda *arguments: print("my handler")
        signal.signal(signal.SIGTERM, mine)
        model = paddlecnn.load(sys.argv[1])
        assert "paddle" not in sys.modules
        model.predict(sys.argv[2]), model.explain(sys.argv[2]).overlay()
        import paddle
        assert paddle.in_dynamic_mode()
        paddle.enable_static()
        paddlecnn.load(sys.argv[1]).explain(sys.argv[2])
        assert not paddle.in_dynamic_mode() and matplotlib.get_backend() == "svg"
        signal.raise_signal(signal.SIGTERM)
    """
    arguments = [sys.executable, "-c", script, model_dir, photos / "1.png"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "my handler\n", "")


def test_a_directory_replaced_after_loading_is_not_mixed_with_the_old_one(model_dir, tmp_path):
    model = paddlecnn.load(shutil.copytree(model_dir, tmp_path / "model"))
    shutil.rmtree(model.folder)
    untrained(model.folder, classes=("x", "y"))
    with pytest.raises(PaddleCNNError, match="another model"):
        model.predict(noise(1))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_directory_whose_name_is_not_utf_8_opens(model_dir, tmp_path):
    model = paddlecnn.load(shutil.copytree(model_dir, tmp_path / os.fsdecode("模型".encode("gbk"))))
    np.testing.assert_allclose(
        model.engine.saved(noise(2)), reference_probabilities(model, noise(2)), atol=1e-5
    )


def test_decoding_stays_a_bounded_way_ahead_and_stops_with_its_reader(model_dir):
    taken = itertools.count()
    endless = (np.zeros((4, 4), "u1") for _ in taken)
    with decoding(endless, paddlecnn.load(model_dir).preprocessing) as batches:
        assert len(next(batches)) == 512
    assert next(taken) < 20 * 512


@pytest.mark.skipif(sys.platform != "linux", reason="reads the C library's environment")
def test_the_environment_is_settled_before_any_image_is_decoded(model_dir):
    """Paddle's start-up changes it, which crashes a thread that is reading it."""
    script = """if True:
        import subprocess, sys, numpy, paddlecnn
        from paddlecnn.inference import classifier

        def noting(*arguments):
            seen.append(subprocess.check_output(["env"]))
            return decoding(*arguments)

        seen, decoding, classifier.decoding = [], classifier.decoding, noting
        paddlecnn.load(sys.argv[1], "cpu").predict([numpy.zeros((9, 9, 3), "u1")] * 9)
        assert seen == [subprocess.check_output(["env"])]
    """
    subprocess.run([sys.executable, "-c", script, model_dir], check=True)
