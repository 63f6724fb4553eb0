import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile, ImageOps

from mining.collection import UnreadableImage, decode
from mining.collection.decoding import read_header

QUARTERS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 40]]], np.uint8)
PICTURE = Image.fromarray(QUARTERS).resize((96, 64), Image.Resampling.NEAREST)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


def encode(image, format, **options):
    stream = io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(stream, **options)
    else:
        image.save(stream, format, **options)
    return stream.getvalue()


def quarters(image):
    return np.asarray(image.resize((2, 2), Image.Resampling.NEAREST)).astype(int)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        *[("RGB", format, {}) for format in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "PPM", "JPEG2000")],
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"exif": b"Exif\0\0damaged", "icc_profile": b"damaged"}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("CMYK", "JPEG", {}),
        ("CMYK", "TIFF", {}),
        ("P", "PNG", {}),
        *[
            ("RGB", format, {"save_all": True, "append_images": [Image.new("RGB", PICTURE.size)]})
            for format in ("GIF", "MPO", "PNG", "WEBP", "TIFF")
        ],
    ],
)
@pytest.mark.parametrize("at_least", [None, 8])
def test_first_frame_has_the_right_colours(mode, format, options, at_least):
    decoded = decode(encode(PICTURE.quantize() if mode == "P" else PICTURE.convert(mode), format, **options), at_least)
    assert (decoded.image.mode, decoded.width, decoded.height) == ("RGB", 96, 64)
    assert np.abs(quarters(decoded.image) - QUARTERS).max() < 12


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotated_photos_are_upright(format, orientation):
    stored = PICTURE.copy()
    stored.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(stored)
    data = encode(PICTURE, format, exif=stored.getexif().tobytes())
    decoded = decode(data, at_least=16)
    assert (decoded.width, decoded.height) == upright.size == read_header(io.BytesIO(data))[:2]
    assert np.abs(quarters(decoded.image) - quarters(upright)).max() < 12


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("white", [4095, 65535])
def test_16_bits_are_rescaled(format, white):
    ramp = np.linspace(0, white, 256).round().astype(np.uint16)[None]
    assert np.asarray(decode(encode(Image.fromarray(ramp), format)).image)[0, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize("hidden", [(255, 0, 0), (0, 0, 0)])
def test_transparency_hides_what_is_under_it(hidden):
    with_alpha = encode(Image.new("RGBA", (9, 9), (*hidden, 0)), "PNG")
    with_key = encode(Image.new("RGB", (9, 9), hidden).quantize(), "GIF", transparency=0)
    for data in (with_alpha, with_key):
        assert np.asarray(decode(data, at_least=2).image).min() == 255


def test_icc_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_as_blue = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    profile = red_as_blue.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    assert np.abs(quarters(decode(encode(PICTURE, "PNG", icc_profile=profile)).image) - QUARTERS[..., ::-1]).max() < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF"])
@pytest.mark.parametrize("lenient_pillow", [False, True])
def test_a_file_cut_short_is_refused(format, lenient_pillow, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    data = encode(NOISE, format)
    with pytest.raises(UnreadableImage):
        decode(data[: len(data) * 3 // 4], at_least=8)


@pytest.mark.parametrize(("data", "reason"), [(b"", "empty"), (b"<html>Not found</html>", "not an image")])
def test_other_content_is_named(data, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(data)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_decoded_small():
    decoded = decode(encode(Image.new("L", (16320, 12240), 90), "JPEG"), at_least=224)
    assert (decoded.width, decoded.height) == (16320, 12240)
    assert decoded.image.width < 1000
    assert (np.asarray(decoded.image) == 90).all()


def test_an_image_past_the_limit_is_refused_from_its_header():
    data = encode(PICTURE, "PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    with pytest.raises(UnreadableImage, match="too large"):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@given(st.sampled_from([1, 7, 100, 20_000]), st.integers(1, 300), st.integers(1, 64), st.sampled_from(["JPEG", "PNG"]))
def test_reduction_keeps_the_shape_and_enough_pixels(width, height, at_least, format):
    image = decode(encode(Image.new("L", (width, height), 80), format), at_least).image
    assert image.width >= min(width, at_least) and image.height >= min(height, at_least)
    assert (image.width - 1) / image.height <= width / height <= image.width / max(image.height - 1, 1e-9)
    assert (np.asarray(image) == 80).all()


@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP"]), st.integers(0, 600), st.binary(min_size=1, max_size=4))
def test_damage_gives_a_picture_or_a_reason(format, position, damage):
    data = encode(NOISE, format)
    try:
        assert decode(data[:position] + damage + data[position + len(damage) :]).image.mode == "RGB"
    except UnreadableImage as reason:
        assert str(reason)
