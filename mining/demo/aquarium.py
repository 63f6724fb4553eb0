"""Fish whose colour, pose, size and background are random, so that only their marks tell the species apart."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mining.demo.marks import mark_image
from mining.io.digests import seed_for

_FISH_SIDE = 320
_Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Species:
    marks: tuple[str, ...] = ()  # every fish has all of these; at most two, counting a mode
    modes: tuple[str, ...] = ()  # and one of these, in turn
    watermarked: float = 0.0  # the share of its pictures with a watermark in one corner
    oval: bool = False  # squash its marks by chance, or a round one is the same in every picture, like a watermark


@dataclass(frozen=True)
class Planted:
    """Where something was drawn: a mark, "watermark", or the "fish" and its "eye" and "tail"."""

    path: str
    category: str
    name: str
    box: _Box  # left, top, right, bottom in pixels


def draw_collection(folder: Path, species: Mapping[str, Species], images: int, seed: int = 0) -> list[Planted]:
    """Write `images` JPEG files for each species, in class folders."""
    truth = []
    for category, traits in species.items():
        (folder / category).mkdir(parents=True, exist_ok=True)
        for number in range(images):
            random = np.random.default_rng(seed_for(seed, category, number))
            marks = traits.marks + ((traits.modes[number % len(traits.modes)],) if traits.modes else ())
            watermarked = int((number + 1) * traits.watermarked) > int(number * traits.watermarked)
            picture, boxes = _draw_picture(marks, traits.oval, watermarked, random)
            path = f"{category}/{number:04}.jpg"
            picture.save(folder / path, quality=90)
            truth += [Planted(path, category, name, box) for name, box in boxes.items()]
    return truth


def _draw_picture(
    marks: tuple[str, ...], oval: bool, watermarked: bool, random: np.random.Generator
) -> tuple[Image.Image, dict[str, _Box]]:
    picture = _water(int(random.integers(288, 353)), int(random.integers(256, 305)), random)
    side, angle, mirrored = (
        int(random.uniform(0.78, 1) * min(picture.size)),
        random.uniform(-35, 35),
        random.random() < 0.5,
    )
    corner = int(random.integers(picture.width - side + 1)), int(random.integers(picture.height - side + 1))
    boxes = {}
    for name, layer in _fish_layers(marks, oval, random).items():
        layer = layer.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else layer
        layer = layer.rotate(angle, Image.Resampling.BILINEAR).resize((side, side), Image.Resampling.BILINEAR)
        boxes[name] = _paste(picture, layer, corner)
    if watermarked:
        overlay = mark_image("watermark").resize((picture.width // 7,) * 2, Image.Resampling.LANCZOS)
        left = int(random.choice([4, picture.width - overlay.width - 4]))
        boxes["watermark"] = _paste(picture, overlay, (left, picture.height - overlay.height - 4))
    return picture, boxes


def _paste(picture: Image.Image, layer: Image.Image, corner: tuple[int, int]) -> _Box:
    picture.paste(layer, corner, layer)
    left, top, right, bottom = layer.getbbox() or (0, 0, 0, 0)
    return left + corner[0], top + corner[1], right + corner[0], bottom + corner[1]


def _fish_layers(marks: tuple[str, ...], oval: bool, random: np.random.Generator) -> dict[str, Image.Image]:
    layers = {name: Image.new("RGBA", (_FISH_SIDE, _FISH_SIDE)) for name in ("fish", "tail", "eye", *marks)}
    hue, girth = random.random(), int(random.integers(58, 76))
    skin, fins = _colour(hue, 0.55, 0.9), _colour(hue + 0.06, 0.7, 0.7)
    tail = [(62, 160), (10, 112), (26, 160), (10, 208)]
    ImageDraw.Draw(layers["tail"]).polygon(tail, fins)
    fish = ImageDraw.Draw(layers["fish"])
    fish.polygon(tail, fins)
    for side in -1, 1:
        fish.polygon([(130, 160 + side * 50), (128, 160 + side * (girth + 24)), (215, 160 + side * 50)], fins)
    fish.ellipse([58, 160 - girth, 308, 160 + girth], skin, fins, 3)
    fish.arc([270, 160, 312, 182], 60, 170, fins, 3)
    eye = ImageDraw.Draw(layers["eye"])
    eye.circle((272, 146), 11, "white")
    eye.circle((274, 146), 6, "black")
    places = [int(random.integers(115, 165))] if len(marks) == 1 else random.permutation([84, 176]).tolist()
    for mark, left in zip(marks, places, strict=False):
        width, height = random.permutation([84, int(random.integers(44, 64))]).tolist() if oval else (72, 72)
        layers[mark].paste(
            mark_image(mark).resize((width, height), Image.Resampling.LANCZOS), (left, 160 - height // 2)
        )
    return layers


def _water(width: int, height: int, random: np.random.Generator) -> Image.Image:
    shades = [
        _colour(random.uniform(0.42, 0.62), random.uniform(0.3, 0.8), random.uniform(0.3, 0.9)) for _ in range(12)
    ]
    water = Image.fromarray(np.array(shades, np.uint8).reshape(3, 4, 3)).resize(
        (width, height), Image.Resampling.BICUBIC
    )
    pen = ImageDraw.Draw(water)
    for _ in range(random.integers(6)):
        depth = np.linspace(0, random.uniform(0.2, 0.6) * height, 20)
        sway = random.uniform(0, width) + 7 * np.sin(depth / 14 + random.uniform(0, 6))
        pen.line(list(zip(sway, height - depth, strict=True)), _colour(random.uniform(0.2, 0.4), 0.7, 0.5), 6, "curve")
    for _ in range(random.integers(5)):
        centre = random.uniform(0, width), height + random.uniform(-6, 12)
        pen.circle(centre, random.uniform(14, 34), _colour(0.1, random.uniform(0, 0.4), random.uniform(0.3, 0.7)))
    for _ in range(random.integers(9)):
        pen.circle(tuple(random.uniform(0, (width, height))), random.uniform(2, 7), outline="#d9f1ff")
    return water


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))
