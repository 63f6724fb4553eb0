from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks.drawn_marks import Mark
from mining.demo.marks import mark_image


def photo(random, size=None):
    """Blotches and shapes at all scales, as in nature."""
    size = size or [(200, 150), (150, 200), (216, 144)][random.integers(3)]
    layers = (random.normal(0, 1, (side, side, 3)) + random.normal(0, 3, (side, side, 1)) for side in (3, 9, 27, 81))
    levels = sum(cv2.resize(layer, size, interpolation=cv2.INTER_CUBIC) * 12 / 1.8**n for n, layer in enumerate(layers))
    picture = Image.fromarray((120 + levels).clip(0, 255).astype(np.uint8))
    for grey in 0, 255, *random.integers(0, 256, 3).tolist():
        centre = [*random.uniform(0, size).tolist(), int(random.integers(5, 25))]
        ImageDraw.Draw(picture).regular_polygon(centre, int(random.integers(3, 9)), random.uniform(0, 90), (grey,) * 3)
    return picture


def text(width, height, random):
    layer = Image.new("RGBA", (width, height), (255, 255, 255, 0))
    ImageDraw.Draw(layer).text((0, 0), "Sample photo", "white", ImageFont.load_default(width // 9))
    return layer


@pytest.fixture(scope="session")
def drawing():
    logo = mark_image("watermark").resize((28, 28), Image.Resampling.LANCZOS)
    return SimpleNamespace(photo=photo, text=Mark("", text, [(0.5, 0.8)], 0.4), logo=Mark("", lambda *_: logo))
