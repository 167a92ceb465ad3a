import io
import pickle
import subprocess
import sys
import zlib

import msgspec
import numpy as np
import pytest
from data.makers import TINY, encoded, noise, write
from PIL import Image, ImageOps

from paddlecnn.data.files import find_images
from paddlecnn.data.images.decoding import (
    BadImage,
    Preprocessing,
    decode,
    decode_many,
    open_image,
)

GREY = Preprocessing((1, 8, 8))
IMAGE = noise("image")
CHW = IMAGE.transpose(2, 0, 1)


def png(rows, width, depth, colour, extra=()):
    """A PNG file of a kind that Pillow does not write."""
    header = (
        width.to_bytes(4, "big") + len(rows).to_bytes(4, "big") + bytes([depth, colour, 0, 0, 0])
    )
    data = zlib.compress(b"".join(b"\0" + bytes(row) for row in rows))
    chunks = [b"IHDR" + header, *extra, b"IDAT" + data, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(c) - 4).to_bytes(4, "big") + c + zlib.crc32(c).to_bytes(4, "big") for c in chunks
    )


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    path = write(tmp_path / "图片 é.png", encoded(IMAGE))
    sources = [path, str(path), path.read_bytes(), Image.open(io.BytesIO(path.read_bytes()))]
    sources += [IMAGE, CHW, IMAGE / 255, IMAGE.astype("f4"), IMAGE.astype(int)]
    for source in sources:
        np.testing.assert_array_equal(decode(source, TINY), CHW)


@pytest.mark.parametrize("format", ["png", "jpeg", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encoded(noise("wide", (6, 10, 3)), format, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert upright.shape[:2] == ((10, 6) if orientation > 4 else (6, 10))
    preprocessing = Preprocessing((3, *upright.shape[:2]))
    np.testing.assert_array_equal(decode(file, preprocessing).transpose(1, 2, 0), upright)
    np.testing.assert_array_equal(
        decode(open_image(file), preprocessing), decode(file, preprocessing)
    )


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"not a TIFF header", b"II*\0"])
def test_damaged_exif_does_not_spoil_the_image(format, exif):
    clean, damaged = (
        decode(encoded(noise("a"), format, dpi=(72, 72), **more), TINY)
        for more in ({}, {"exif": b"Exif\0\0" + exif})
    )
    np.testing.assert_array_equal(damaged, clean)


@pytest.mark.parametrize("format", ["png", "tiff", "ppm"])
def test_sixteen_bit_grey_is_scaled_by_depth(format):
    grey = IMAGE[..., 0]
    np.testing.assert_array_equal(decode(encoded(grey * np.uint16(257), format), GREY)[0], grey)


@pytest.mark.parametrize("depth", [10, 12])
def test_shallow_data_in_sixteen_bit_files_keeps_its_levels(depth):
    values = np.rint(IMAGE / 255 * (2**depth - 1)).astype(np.uint16)
    colour = png([row.astype(">u2").tobytes() for row in values], 8, 16, 2)
    for known in (depth, None):
        np.testing.assert_array_equal(decode(colour, Preprocessing((3, 8, 8), depth=known)), CHW)
        grey = decode(encoded(values[..., 0]), Preprocessing((1, 8, 8), depth=known))
        np.testing.assert_array_equal(grey, CHW[:1])


def test_a_dark_image_stays_dark_at_the_sets_depth():
    dark = encoded(np.full((8, 8), 257, np.uint16))
    assert (decode(dark, Preprocessing((1, 8, 8), depth=12)) == 16).all()


def test_a_large_jpeg_is_decoded_small_but_close_to_the_full_decode(monkeypatch):
    photo = Image.fromarray(noise("photo", (150, 200, 3))).resize((1600, 1200))
    file, sizes, resize = encoded(photo, "jpeg", quality=90), [], Image.Image.resize
    exact = np.asarray(Image.open(io.BytesIO(file)).resize((64, 64), Image.Resampling.BICUBIC))
    monkeypatch.setattr(
        Image.Image,
        "resize",
        lambda self, *a, **k: sizes.append(self.size) or resize(self, *a, **k),
    )
    pixels = decode(file, Preprocessing((3, 64, 64))).transpose(1, 2, 0)
    assert sizes == [(400, 300)]  # A further halving would leave under 3 x 64 rows.
    assert np.abs(pixels.astype(int) - exact).max() <= 4


def clear_grounds():
    ink = np.eye(8, dtype=np.uint8)
    palette = Image.fromarray(ink).convert("P")
    palette.putpalette([0] * 6)
    yield encoded(np.dstack([ink * 0] * 3 + [ink * 255]))
    yield encoded(np.dstack([ink * 0, ink * 255]))
    yield encoded(np.dstack([ink * 0] * 3 + [ink * 255]), "webp", lossless=True)
    yield encoded(palette, transparency=0)
    yield encoded(palette, "gif", transparency=0, optimize=False)
    yield encoded((1 - ink) * 9, transparency=9)
    yield encoded(np.dstack([(1 - ink) * 9] * 3), transparency=(9, 9, 9))
    yield encoded((1 - ink) * np.uint16(9000), transparency=9000)
    nibbles = (1 - ink) * 5
    yield png(nibbles[:, ::2] << 4 | nibbles[:, 1::2], 8, 4, 0, [b"tRNS\0\x05"])
    yield np.dstack([ink * 0] * 3 + [ink * 255])


@pytest.mark.parametrize("source", list(clear_grounds()), ids=lambda source: "")
@pytest.mark.parametrize("preprocessing", [GREY, TINY])
def test_black_ink_on_a_clear_ground_lands_on_white(source, preprocessing):
    assert (decode(source, preprocessing) == 255 - 255 * np.eye(8)).all()


def test_other_modes_take_the_models_channels():
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert decode(encoded(red.convert("CMYK"), "jpeg"), TINY)[:, 0, 0].tolist() == [255, 0, 0]
    assert decode(encoded(red), GREY)[:, 0, 0].tolist() == [76]
    assert decode(encoded(red.convert("L")), TINY)[:, 0, 0].tolist() == [76] * 3
    assert (decode(encoded(np.eye(8, dtype=bool)), TINY) == 255 * np.eye(8)).all()
    for format in ("gif", "png", "tiff"):
        film = encoded(red, format, save_all=True, append_images=[blue])
        assert decode(film, TINY)[:, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("format", ["bmp", "png", "jpeg", "webp", "avif", "tiff"])
def test_a_file_is_read_by_content_not_by_name(tmp_path, format):
    path = write(tmp_path / "a.JPG", encoded(Image.new("RGB", (16, 16), (200, 90, 30)), format))
    np.testing.assert_allclose(decode(path, TINY)[:, 0, 0], [200, 90, 30], atol=4)


def test_heic_is_read_or_names_its_extra(monkeypatch):
    heif, buffer = pytest.importorskip("pillow_heif"), io.BytesIO()
    heif.from_pillow(Image.new("RGB", (64, 64), (200, 90, 30))).save(buffer)
    np.testing.assert_allclose(decode(buffer.getvalue(), TINY)[:, 0, 0], [200, 90, 30], atol=4)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BadImage, match=r"paddlecnn\[heif\]"):
        decode(buffer.getvalue(), TINY)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (b"", "empty"),
        (encoded(noise("cut", (64, 64, 3)), "jpeg")[:-500], "truncated"),
        (encoded(noise("cut", (64, 64, 3)))[:-500], "truncated"),
        (encoded(IMAGE, "eps"), "none of JPEG"),
        (png([b""] * 20_000, 20_000, 8, 0), "more than 250,000,000 pixels"),
        ("no/such.jpg", "no/such.jpg: No such file"),
        (np.zeros((8, 8, 5)), r"shape \(8, 8, 5\)"),
        (IMAGE / 128 - 1, "must run from 0"),
        (np.full((8, 8), np.nan), "must run from 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_gets_its_reason(source, reason, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)  # Our own limit holds without Pillow's.
    with pytest.raises(BadImage, match=reason) as caught:
        decode(source, TINY)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_our_commands_read_a_200_megapixel_photo(cli, tmp_path):
    write(tmp_path / "a/large.jpg", encoded(Image.new("L", (16320, 12240), 99), "jpeg"))
    write(tmp_path / "b/small.png", encoded(Image.fromarray(IMAGE), "png"))
    result = cli("data", "check", tmp_path)
    assert "16320" in result.stdout and "Warning" not in result.stderr


def test_a_host_program_keeps_its_own_guard_against_huge_images():
    script = """if True:
        import io, warnings, pytest
        from PIL import Image
        Image.MAX_IMAGE_PIXELS = 100
        from paddlecnn.inference.classifier import BadImage, open_image
        def png(side):
            Image.new("L", (side, side)).save(file := io.BytesIO(), "png")
            return file.getvalue()
        with pytest.raises(BadImage, match="more than 200 pixels"):
            open_image(png(15))
        open_image(png(11))
        assert Image.MAX_IMAGE_PIXELS == 100
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"DecompressionBombWarning" in result.stderr


def test_the_three_fits():
    bands = np.repeat(np.uint8([[50, 150, 150, 250]]), 100, axis=1).repeat(200, axis=0)
    stretch, pad, crop = (
        decode(bands, Preprocessing((1, 20, 20), fit))[0] for fit in ("stretch", "pad", "crop")
    )
    assert stretch[19, [1, 10, 18]].tolist() == [50, 150, 250]
    assert pad[9, [1, 10, 18]].tolist() == [50, 150, 250]
    assert not pad[10:].any()
    assert (crop[:, 2:18] == 150).all()


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_any_shape_fits_any_input(fit):
    random = np.random.default_rng(0)
    for height, width, *size in random.choice([1, 2, 5, 7, 33, 500], (60, 4)).tolist():
        image = Image.new("L", (width, height), 77)
        pixels = decode(image, Preprocessing((3, *size), fit))
        assert pixels.shape == (3, *size)
        assert pixels[0, 0, 0] == 77


def test_many_keeps_order_and_reads_only_a_little_ahead(monkeypatch):
    monkeypatch.setattr("paddlecnn.data.parallel.usable_cores", lambda: 2)
    sources = iter([b"" if i == 3 else np.full((8, 8), i % 256, np.uint8) for i in range(1000)])
    results = decode_many(sources, GREY)
    first = [next(results) for _ in range(5)]
    assert isinstance(first.pop(3), BadImage)
    assert [image[0, 0, 0] for image in first] == [0, 1, 2, 4]
    assert len(list(sources)) > 900


@pytest.mark.parametrize(
    "text", ['{"input":[2,8,8]}', '{"input":[1,0,8]}', '{"input":[1,8,8],"depth":99}']
)
def test_saved_preprocessing_is_checked(text):
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(text, type=Preprocessing)


def test_reference_formats_agree_with_opencv(reference):
    cv2 = pytest.importorskip("cv2")
    pytest.importorskip("pillow_heif")
    compared = 0
    for path in find_images(reference("formats")):
        ours = np.asarray(open_image(path, Preprocessing((3, 8, 8), depth=16), longest=4000))
        with path.open("rb") as file:
            clear = path.suffix != ".heic" and Image.open(file).has_transparency_data
        theirs = None if clear else cv2.imread(str(path), cv2.IMREAD_COLOR)
        if theirs is not None:
            compared += 1
            assert np.abs(ours.astype(int) - theirs[..., ::-1]).mean() < 1.5, path
    assert compared > 150
