"""Pixels of any depth, colour space and transparency to plain 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

BACKGROUND = (255, 255, 255)


def to_8_bits(image: Image.Image) -> Image.Image:
    """The image in a mode whose pixels can be averaged: L, RGB, RGBA or CMYK."""
    if image.mode.startswith(("I", "F")):
        return _rescale(image)
    if image.has_transparency_data:
        return _in_mode(image, "RGBA")
    return image if image.mode in ("L", "CMYK") else _in_mode(image, "RGB")


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply the ICC profile, if any, and put transparent pixels on the background."""
    transform = _srgb_transform(profile, image.mode) if isinstance(profile, bytes) and image.mode != "L" else None
    if transform is not None:
        image = transform.apply(image)
    if image.mode != "RGBA":
        return _in_mode(image, "RGB")
    flat = Image.new("RGB", image.size, BACKGROUND)
    flat.paste(image, mask=image)
    return flat


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _rescale(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    levels = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    black, brightest = min(float(levels.min()), 0), float(levels.max())
    # Sensors store 8, 10 or 12 bits in 16; on the full scale those pictures would be black.
    whites = (1, 255, 1023, 4095, 65535) if image.mode == "F" else (255, 1023, 4095, 65535)
    white = next((level for level in whites if brightest <= level), brightest)
    levels -= black
    levels *= 255 / (white - black)
    grey = np.rint(levels, out=levels).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = BACKGROUND[0]
    return Image.fromarray(grey)


@lru_cache(maxsize=32)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the pixels are sRGB already, or where the profile is damaged or for another colour space."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB" if mode == "CMYK" else mode)
    except (OSError, ImageCms.PyCMSError):
        return None
