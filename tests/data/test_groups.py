import pickle
from dataclasses import replace

import numpy as np
import pytest
from data.makers import encoded, noise, prepared, tree, write
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from paddlecnn.data.check import audit
from paddlecnn.data.duplicates import components
from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.errors import UsageError
from paddlecnn.plugin import Dataset, Sample, dataset_from_arrays
from paddlecnn.registry.datasets import find_reader, open_dataset


def scene(name):
    return Image.fromarray(noise(name, (5, 5, 3))).resize((48, 48), Image.Resampling.BICUBIC)


EDITS = {
    "bmp": lambda image: encoded(image, "bmp"),
    "recompressed": lambda image: encoded(image, "jpeg", quality=40),
    "resized": lambda image: encoded(image.resize((70, 31))),
    "brighter": lambda image: encoded(ImageEnhance.Brightness(image).enhance(1.2)),
    "grey": lambda image: encoded(image.convert("L")),
    "cropped": lambda image: encoded(image.crop((2, 1, 48, 47))),
    "moved": lambda image: encoded(image.crop((5, 5, 48, 48))),
    "turned": lambda image: encoded(image.rotate(3, Image.Resampling.BILINEAR, fillcolor="grey")),
    "mirrored": lambda image: encoded(ImageOps.mirror(image)),
    "upside down": lambda image: encoded(ImageOps.flip(image)),
}


def groups_by_id(data):
    parts = [part for part in (data.train, data.validation, data.test) if part]
    assert sum(len(set(part.groups)) for part in parts) == len(
        set(np.concatenate([part.groups for part in parts]))
    ), "a group is divided"
    return {
        name: group for part in parts for name, group in zip(part.ids, part.groups, strict=True)
    }


def named(names, **options):
    """Unrelated images under these names, each in the class of its first folder."""
    names = [*names, *(f"{label}/other{i}.png" for label in "ab" for i in range(4))]
    samples = [Sample(noise(name), "ab".index(name[0]), name) for name in names]
    dataset = Dataset(["a", "b"], {"train": samples})
    return replace(dataset, origin=replace(dataset.origin, options=options))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_stays_with_its_original(edit):
    samples = [Sample(encoded(scene(str(i))), i % 2, f"{i}") for i in range(60)]
    samples += [Sample(EDITS[edit](scene(str(i))), i % 2, f"{i + 100}") for i in range(20)]
    data, said = prepared(Dataset(["a", "b"], {"train": samples}))
    groups = groups_by_id(data)
    assert all(groups[f"{i}"] == groups[f"{i + 100}"] for i in range(20))
    assert len(set(groups.values())) >= 57 and "related to others" in said


def test_groups_do_not_depend_on_the_input_or_the_order_and_reach_the_worker():
    samples = [
        Sample(edit(scene(str(i))), i % 2, f"{i} {name}")
        for i in range(20)
        for name, edit in EDITS.items()
    ]
    first = prepared(Dataset(["a", "b"], {"train": samples}))[0]
    other = Preprocessing((1, 20, 12), "pad")
    second = prepared(Dataset(["a", "b"], {"train": samples[::-1]}), other)[0]
    assert groups_by_id(first) == groups_by_id(second)
    assert sorted(first.test.ids) == sorted(second.test.ids)
    assert pickle.loads(pickle.dumps(first.train)).groups.tolist() == first.train.groups.tolist()


def test_a_large_set_is_searched_in_parts_and_its_copies_are_found():
    images = noise("many", (4000, 8, 8))
    darker = (images[:500, :, ::-1] * 0.8).astype(np.uint8)
    labels = np.arange(4000) % 2
    splits = {
        "train": (images, labels),
        "test": (np.r_[darker, noise("new", (500, 8, 8))], labels[:1000]),
    }
    clean = prepared(dataset_from_arrays(splits))[0].test_is_clean
    assert clean[:500].sum() <= 2 and clean[500:].sum() >= 497


def test_many_versions_of_one_image_are_one_group():
    random = np.random.default_rng(0)
    scenes = np.stack([np.asarray(scene(str(i)).convert("L").resize((16, 16))) for i in range(12)])
    images = np.repeat(scenes, 30, axis=0) + random.normal(0, 4, (360, 16, 16))
    dataset = dataset_from_arrays((images.clip(0, 255).astype("u1"), np.arange(360) // 30 % 2))
    groups = list(groups_by_id(prepared(dataset)[0]).values())
    assert np.bincount(groups).tolist() == [30] * 12


@pytest.mark.parametrize("kind", ["one look a class", "sliding", "fixed camera", "plain"])
def test_images_that_are_alike_by_nature_form_no_giant_group(kind):
    random, images, labels = np.random.default_rng(0), [], np.arange(200) % 20
    for index, label in enumerate(labels):
        image = scene(str(label) if kind == "one look a class" else "").convert("L")
        if kind in ("sliding", "plain"):
            image = Image.new("L", (48, 48), index)
        if kind == "sliding":
            x, y = random.integers(0, 24, 2)
            ImageDraw.Draw(image).ellipse((x, y, x + 24, y + 24), 255)
        grain = 0 if kind == "plain" else random.normal(0, 3, (48, 48))
        images.append(np.clip(np.asarray(image) + grain, 0, 255).astype(np.uint8))
    data, _ = prepared(dataset_from_arrays((np.stack(images), labels)))
    assert np.bincount(list(groups_by_id(data).values())).max() <= 5
    assert len(set(data.test.labels)) == 20 and not data.caveats


@pytest.mark.parametrize(
    "names",
    [
        ["a/IMG_7_jpg.rf." + "0f" * 16 + ".jpg", "a/IMG_7_jpg.rf." + "a1" * 16 + ".jpg"],
        ["a/7.jpg", "a/7_aug1.jpg", "a/aug_7.png", "a/7_flipLR.JPG", "a/7_rot90_blur.jpg"],
        ["a/rose.jpg", "a/rose - Copy.jpg", "a/rose - Copy (2).jpg", "a/rose copy 3.jpg"],
        ["a/beach_frame_001.jpg", "a/beach_frame_002.jpg", "a/beach-frame17.jpg"],
        ["a/street_crop_1.jpg", "a/street_crop_2.jpg"],
        ["a/video3_0001.jpg", "b/video3_0950.jpg"],
        ["a/person12_virus_1.jpeg", "b/person12_bacteria_8.jpeg"],
        ["a/15_left.jpeg", "b/15_right.jpeg"],
        ["a/visit/1.png", "a/visit/later/1.png"],
    ],
)
def test_names_that_share_a_source(names):
    groups = groups_by_id(prepared(named([*names, "a/x/1.png", "a/y/1.png"]))[0])
    assert len({groups[name] for name in names}) == 1
    assert len(set(groups.values())) == 11


@pytest.mark.parametrize(
    "pattern",
    ["IMG_{:04}.jpg", "cat.{}.jpg", "dog_{}.jpg", "cat ({}).jpg", "{}.png", "frame_{}.png",
     "person_{}.jpg", "crop_{}.jpg", "2024-05-01 12.30.{}.jpg", "carrot_{}.jpg", "red_rotor_{}.jpg",
     "turn_left_{}.jpg", "reptile_{}.jpg"],
)  # fmt: skip
def test_names_that_only_count_images(pattern):
    names = [f"{label}/{pattern.format(i)}" for label in "ab" for i in range(6)]
    data, said = prepared(named(names))
    assert len(set(groups_by_id(data).values())) == 20 and "related" not in said


def test_too_few_sources_are_divided_with_a_caveat(tmp_path):
    names = (f"{label}/{label}_frame_{i}.png" for label in "ab" for i in range(10))
    data, _ = prepared(find_reader(tree(tmp_path, *names), {"level": 1}).read())
    assert len(data.test) == 2 and "fewer than 2 sources" in data.caveats[0]


def test_subjects_that_are_the_classes_are_not_groups(tmp_path):
    names = (f"subject{s}/subject{s}_{i}.png" for s in (1, 2) for i in range(10))
    data, _ = prepared(find_reader(tree(tmp_path, *names), {"level": 1}).read())
    assert len(data.test) == 2 and not data.caveats


def test_the_group_option_is_a_pattern_or_none():
    names = [
        f"{label}/{label}{source}-{i}_aug.png" for label in "ab" for source in "xyz" for i in "12"
    ]
    groups = groups_by_id(prepared(named(names, group=r"/(\w+)-"))[0])
    assert len(set(groups.values())) == 6 + 8 and groups[names[0]] == groups[names[1]]
    copies = ["a/1.png", "a/1_aug.png"]
    assert len(set(groups_by_id(prepared(named(copies, group="none"))[0]).values())) == 10
    for option, message in [("patient", "matches no image's name"), ("(", "neither a column")]:
        with pytest.raises(UsageError, match=message):
            prepared(named(names, group=option))


def test_train_and_check_report_the_same_leaks_in_the_users_splits(tmp_path):
    for i in range(40):
        write(tmp_path / "train" / "ab"[i % 2] / f"s{i}.png", encoded(scene(str(i))))
    for i in range(10):
        edit = EDITS["bmp" if i < 2 else "resized"]
        name = "s5_aug.png" if i == 5 else f"t{i}.png"
        write(tmp_path / "test" / "ab"[i % 2] / name, edit(scene(str(i if i < 5 else -i))))
    data, _ = prepared(tmp_path)
    leaks = [p.files for p in audit(open_dataset(tmp_path)).problems if p.kind == "leak"]
    assert ["train/b/s3.png", "test/b/t3.png"] in leaks and len(leaks) == 6
    assert {files[1] for files in leaks} == set(data.test.subset(~data.test_is_clean).ids)
    assert data.caveats[0].startswith("6 of the 10 test images are copies or close relatives")


def test_components_agree_with_a_plain_search():
    random = np.random.default_rng(0)
    for count in range(1, 60):
        first, second = random.integers(0, count, (2, count * 2 // 3))
        expected = np.arange(count)
        for a, b in zip(first, second, strict=True):
            low, high = sorted(expected[[a, b]])
            expected[expected == high] = low
        np.testing.assert_array_equal(components(count, first, second), expected)


def test_a_tiles_exposures_stay_together(reference):
    data, _ = prepared(reference("transfer/tiles"), Preprocessing((1, 32, 32)), validation=0)
    sizes = np.bincount(list(groups_by_id(data).values()))
    assert np.median(sizes) == 6 and sizes.max() <= 18 and len(set(data.test.labels)) == 6
