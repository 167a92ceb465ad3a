"""A model directory from a stranger: whatever is wrong with it, the answer is our own error."""

import json
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from inference.networks import every_op, untrained

import paddlecnn
from paddlecnn.errors import PaddleCNNError
from paddlecnn.store import files, limits
from paddlecnn.store.model_dir import read_model

ROUNDS = int(os.environ.get("PADDLECNN_FUZZ", 300))


@pytest.fixture
def copy(model_dir, tmp_path):
    return shutil.copytree(model_dir, tmp_path / "copy")


def edit(folder, change):
    record = json.loads((folder / "model.json").read_text("utf-8"))
    change(record)
    (folder / "model.json").write_text(json.dumps(record), "utf-8")


def test_a_directory_holds_no_path_and_opening_it_writes_nothing(trained, shapes, copy):
    for file in trained.iterdir():
        for path in (
            trained.parent,
            shapes.parent,
            sys.prefix,
            *paddlecnn.__path__,
        ):
            assert os.fsencode(path) not in file.read_bytes(), file.name
    before = {file.name: file.stat().st_mtime_ns for file in copy.iterdir()}
    paddlecnn.load(copy).predict(np.zeros((9, 16, 16, 3), "u1"))
    assert {file.name: file.stat().st_mtime_ns for file in copy.iterdir()} == before


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            ["inference.json", "inference.pdiparams", "inference.yml"],
            "PaddleX or PaddleClas export",
        ),
        (["model.json", "model.pdiparams", "model.yml"], "PaddleX or PaddleClas export"),
        (["inference.pdmodel", "inference.pdiparams"], "PaddleClas export"),
        (["best_model.pdparams"], "training checkpoint"),
        (["checkpoint/state"], "paddlecnn train --resume --out"),
        (["first/model.json"], "Did you mean .*first"),
        (["model.json"], "not a model directory"),
        ([], "no model directory at"),
    ],
)
def test_other_folders_are_called_what_they_are(tmp_path, names, message):
    for path in (tmp_path / "folder" / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"program": {}}')
    with pytest.raises(PaddleCNNError, match=message):
        paddlecnn.load(tmp_path / "folder")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.update(format_version=3, graph="new"), "version 3.*Upgrade paddlecnn"),
        (lambda r: r["classes"].pop(), "names 2 classes"),
        (lambda r: r.update(classes=["a", "a", "b"]), "one name"),
        (lambda r: r.update(temperature=0), "temperature"),
        (lambda r: r["preprocessing"].update(input=[3, 8, 8]), "must agree"),
        (lambda r: r["graph"]["nodes"][1]["op"].update(kernel=[1, 1]), "asks for F32 8x3x1x1"),
        (lambda r: r["graph"]["nodes"][1]["op"].update(kind="os.system"), "os.system"),
        (lambda r: r["graph"]["nodes"].reverse(), "before its inputs"),
        (lambda r: r["checksums"].clear(), "checksum"),
    ],
)
def test_a_record_that_disagrees_is_refused(copy, change, message):
    edit(copy, change)
    with pytest.raises(PaddleCNNError, match=message):
        paddlecnn.load(copy)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + bytes([b[-1] ^ 1])]
)
def test_damaged_weights_are_refused(copy, damage):
    weights = copy / "weights.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(PaddleCNNError, match=r"weights\.safetensors is damaged"):
        paddlecnn.load(copy)


def test_a_record_saved_by_a_windows_editor_opens(copy):
    text = (copy / "model.json").read_text("utf-8").replace("=1+1", "renamed")
    (copy / "model.json").write_text(text, "utf-8-sig", newline="\r\n")
    notes = []
    assert paddlecnn.load(copy, notify=notes.append).engine.saved and not notes
    assert paddlecnn.load(copy).classes[0] == "renamed"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="full"), files.atomic_write(path) as file:
        file.write(b"new")
        raise OSError("full")
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("file", b"old")]


def test_tensors_keep_their_values_whatever_their_strides(tmp_path):
    tensors = {"turned": np.arange(6, dtype="f4").reshape(2, 3).T, "step": np.array(7)}
    files.write_tensors(tmp_path / "t", tensors, {"note": "猫"})
    found, metadata = files.read_tensors(tmp_path / "t")
    assert metadata == {"note": "猫"}
    assert {name: value.tolist() for name, value in found.items()} == {
        name: value.tolist() for name, value in tensors.items()
    }


def _insert(*ops, inputs=1):
    """A change that puts a chain of ops on the images, at the head of the graph."""

    def change(record):
        names = ["images", *map(str, range(len(ops)))]
        record["graph"]["nodes"][:0] = [
            {"name": name, "op": op, "inputs": [source] * inputs}
            for op, source, name in zip(ops, names, names[1:], strict=False)
        ]

    return lambda folder: edit(folder, change)


def _window(kind, kernel, stride, padding, **more):
    return {
        "kind": kind,
        "kernel": [kernel] * 2,
        "stride": [stride] * 2,
        "padding": [padding] * 2,
    } | more


def _header(header, claimed=None):
    def write(folder):
        text = json.dumps(header).encode()
        size = (claimed or len(text)).to_bytes(8, "little")
        (folder / "weights.safetensors").write_bytes(size + text)

    return write


def _tensor(shape, end):
    return {"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}


OVER_LIMITS = {
    "limit is 16,777,216": lambda f: os.truncate(f / "model.json", limits.MAX_RECORD_BYTES + 1),
    "length <= 20000": _insert(*[{"kind": "Flatten"}] * 20_001),
    "connections": _insert({"kind": "Concat"}, inputs=300_000),
    "values an image in layer": _insert(_window("Conv", 1, 1, 16_000, filters=8)),
    "in layer '18'": _insert(*[{"kind": "Concat"}] * 19_000, inputs=2),
    "padded input": _insert(_window("Conv", 1, 16_000, 16_000, filters=1)),
    "pixels of kernel": _insert(_window("Pool", 1, 10**30, 0, reduce="max")),
    "patches": _insert(_window("Conv", 99, 1, 1_000, filters=1)),
    "operations": _insert(
        _window("Conv", 1, 1, 2_000, filters=1), _window("Pool", 1_001, 1, 0, reduce="max")
    ),
    "in all its layers": _insert(
        _window("Conv", 1, 1, 4_000, filters=1), *[{"kind": "Flatten"}] * 99
    ),
    "recursion": lambda f: (f / "model.json").write_text('{"a":' + "[" * 1_000_000),
    "claims a header": _header({}, claimed=1 << 60),
    "weights.safetensors is damaged": _header(_tensor([1 << 20, 1 << 20], 4 << 40)),
}


def test_limits_refuse_within_five_seconds_and_two_gigabytes(model_dir, tmp_path):
    pytest.importorskip("resource", reason="needs POSIX resource limits")
    folders = [shutil.copytree(model_dir, tmp_path / str(i)) for i in range(len(OVER_LIMITS))]
    for spoil, folder in zip(OVER_LIMITS.values(), folders, strict=True):
        spoil(folder)
    script = """if True:
        import resource, sys, paddlecnn
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
        for folder in sys.argv[1:]:
            try:
                print(paddlecnn.load(folder))
            except paddlecnn.PaddleCNNError as error:
                print(ascii(str(error)))
        assert "paddle" not in sys.modules
    """
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each thread reserves address space.
    output = subprocess.check_output([sys.executable, "-c", script, *folders], env=one_thread)
    for wanted, line in zip(OVER_LIMITS, output.decode().splitlines(), strict=True):
        assert wanted in line


ODD_VALUES = (
    None, True, -1, 0, 1, 2, 3, 7, 10**6, 10**30, 0.5, 1e300, "", "images", "feed", "../x", "\0",
    "\ud800", "(temperature)", [], [0], [1, 1], [[]], {}, {"kind": "Free", "sides": [3]},
    {"kind": "Layer", "plugin": "os.py:system", "options": {}, "classes": 3},
)  # fmt: skip


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _mutated(text, chance):
    if chance.random() < 0.15:
        at = chance.randrange(len(text))
        return text[:at] + chance.randbytes(chance.randrange(3)) + text[at + chance.randrange(9) :]
    record = json.loads(text)
    for _ in range(chance.choice((1, 1, 2, 4))):
        places = list(_places(record))
        (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
        alike = [h[k] for h, k in places if k == key]
        value = chance.choice([chance.choice(ODD_VALUES), other[other_key], chance.choice(alike)])
        holder[key] = json.loads(json.dumps(value))
        if chance.random() < 0.1:
            del holder[key]
    return json.dumps(record).encode()


def test_any_model_json_gives_a_prediction_or_our_own_error(tmp_path):
    folder = untrained(tmp_path / "model", every_op, (3, 8, 8))
    text, opened = (folder / "model.json").read_bytes(), 0
    original = read_model(folder)[0]
    for seed in range(ROUNDS):
        print("seed", seed)
        (folder / "model.json").write_bytes(_mutated(text, random.Random(seed)))
        try:
            model = paddlecnn.load(folder, notify=print)
            if model.record != original:
                prediction = model.predict(np.full((9, 9, 3), 99, "u1"))
                assert prediction.probabilities.sum() == pytest.approx(1, abs=1e-4)
                opened += 1
        except PaddleCNNError as error:
            assert len(str(error)) < 1000
    assert 0 < opened < ROUNDS / 2
