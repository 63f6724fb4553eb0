"""Watermarks, stamps, logos, rulers and borders, drawn at random, and put on photos as cameras and editors put them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Random = np.random.Generator
Box = tuple[int, int, int, int]
_UNITS = {"height": lambda w, h: h, "width": lambda w, h: 0.75 * w, "short side": min, "pixels": lambda w, h: 360}
_CORNERS = (0, 0), (1, 0), (0, 1), (1, 1)


class Mark(NamedTuple):
    words: str  # how it was drawn
    draw: Callable[[int, int, Random], Image.Image]  # for a photo of that width and height, in RGBA
    places: Sequence[tuple[float, float]] = ()  # as shares of the room around it; anywhere if there are none
    opacity: float = 1.0
    margin: float = 0.03

    def put_on(self, photo: Image.Image, random: Random) -> Box:
        layer = self.draw(*photo.size, random)
        layer = layer.crop(layer.getbbox())
        place = self.places[random.integers(len(self.places))] if self.places else random.random(2)
        margin = self.margin * min(photo.size)
        left, top = (margin + np.multiply(place, np.subtract(photo.size, layer.size) - 2 * margin)).astype(int).tolist()
        photo.paste(layer.convert("RGB"), (left, top), layer.getchannel("A").point(lambda alpha: alpha * self.opacity))
        return max(left, 0), max(top, 0), min(left + layer.width, photo.width), min(top + layer.height, photo.height)


def translucent_text(random: Random, fonts: Sequence[Path]) -> Mark:
    font, text, span = _one(random, fonts), _name(random), random.uniform(0.4, 0.85)
    angle, colour = _one(random, [0, 0, 25]), _one(random, ["white", "white", "black"])

    def draw(width: int, _height: int, _random: Random) -> Image.Image:
        size = round(100 * span * width / ImageFont.truetype(font, 100).getlength(text))
        return _text(text, font, size, colour).rotate(angle, Image.Resampling.BICUBIC, expand=True)

    places = _one(random, [[(0.5, 0.5)], [(0.5, 0.8)], []])
    return Mark(f"{colour}, {span:.0%} wide, at {angle} degrees", draw, places, random.uniform(0.25, 0.55))


def corner_tag(random: Random, fonts: Sequence[Path]) -> Mark:
    font, text, unit = _one(random, fonts), f"(c) {_name(random)}", _one(random, list(_UNITS))
    part, colour = random.integers(18, 30), _one(random, ["white", "white", "black", "yellow"])

    def draw(width: int, height: int, _random: Random) -> Image.Image:
        return _text(text, font, round(_UNITS[unit](width, height) / part), colour)

    places = [_CORNERS[corner] for corner in random.permutation(4)[: _one(random, [1, 1, 4])]]
    return Mark(f"{colour}, 1/{part} by {unit}", draw, places, _one(random, [1, 0.7]))


def date_stamp(random: Random, fonts: Sequence[Path]) -> Mark:
    """Every photo has another date."""
    font, colour = _one(random, fonts), _one(random, ["#ff8c00", "#ff5a1e", "#ffdc28", "white"])
    form, part = _one(random, ["20{:02}/{:02}/{:02}", "'{:02} {} {}", "{2:02}.{1:02}.20{0:02} {3:02}:{4:02}"]), 30

    def draw(_width: int, height: int, random: Random) -> Image.Image:
        date = form.format(*random.integers([3, 1, 1, 0, 0], [15, 13, 29, 24, 60]))
        return _text(date, font, round(1.2 * height / part), colour)

    return Mark(f"{colour}, as {form.format(9, 5, 17, 12, 30)}", draw, [_one(random, _CORNERS[2:])])


def logo(random: Random, fonts: Sequence[Path]) -> Mark:
    image = Image.new("RGBA", (192, 192))
    pen, ground, ink = ImageDraw.Draw(image), *(tuple(random.integers(0, 256, 3).tolist()) for _ in range(2))
    ink = _one(random, [ink, "white" if sum(ground) < 400 else "black"])
    pen.regular_polygon((96, 96, 95), _one(random, [3, 4, 5, 6, 60]), 0, ground, _one(random, [ink, None]), 8)
    pen.text((96, 96), _name(random)[: random.integers(1, 4)], ink, ImageFont.truetype(_one(random, fonts), 84), "mm")
    part, unit, spread = _one(random, [8, 12, 12, 16]), _one(random, list(_UNITS)), _one(random, [0, 0, 0.2])

    def draw(width: int, height: int, random: Random) -> Image.Image:
        side = round(1.1 * _UNITS[unit](width, height) / part * random.uniform(1 - spread, 1 + spread))
        return image.resize((side, side), Image.Resampling.LANCZOS)

    return Mark(f"1/{part} by {unit}, within {spread:.0%}", draw, (), _one(random, [1, 1, 0.6]))


def ruler(random: Random, fonts: Sequence[Path]) -> Mark:
    image = Image.new("RGBA", (800, 100), _one(random, ["white", "#f0dc78", (0, 0, 0, 0)]))
    pen, font = ImageDraw.Draw(image), ImageFont.truetype(_one(random, fonts), 40)
    for tick in range(40):
        pen.line([(10 + 20 * tick, 0), (10 + 20 * tick, 30 if tick % 5 else 55)], "black", 5)
        pen.text((10 + 20 * tick, 98), "" if tick % 10 != 5 else str(tick // 10 + 1), "black", font, "ms")

    def draw(width: int, _height: int, _random: Random) -> Image.Image:
        return image.resize((round(0.4 * width), round(0.05 * width)), Image.Resampling.LANCZOS)

    return Mark("along an edge", draw, [(across, 1) for across in np.linspace(0, 1, 50)])


def border(random: Random, _fonts: Sequence[Path]) -> Mark:
    colour, share = _one(random, ["white", "black", "#b41e1e"]), random.uniform(0.01, 0.05)

    def draw(width: int, height: int, _random: Random) -> Image.Image:
        image = Image.new("RGBA", (width, height))
        ImageDraw.Draw(image).rectangle((0, 0, width - 1, height - 1), None, colour, round(share * min(width, height)))
        return image

    return Mark(f"{colour}, {share:.0%}", draw, [(0, 0)], margin=0)


def text_of_height(pixels: int, random: Random, fonts: Sequence[Path]) -> Mark:
    image = _text(f"(c) {_name(random)}", _one(random, fonts), pixels, "white")
    return Mark(f"{pixels} px", lambda *_: image, [_one(random, _CORNERS)])


KINDS = {kind.__name__: kind for kind in (translucent_text, corner_tag, date_stamp, logo, ruler, border)}


def _text(text: str, font_file: Path, size: int, colour: str) -> Image.Image:
    font = ImageFont.truetype(font_file, size)
    ink = Image.new("L", (round(font.getlength(text)) + size, 2 * size))
    ImageDraw.Draw(ink).text((size // 2, size // 4), text, 255, font)
    image = Image.new("RGBA", ink.size, colour)
    image.putalpha(ink)
    return image


def _name(random: Random) -> str:
    words = ("".join(random.choice(list(ascii_lowercase), random.integers(4, 8))) for _ in range(2))
    return _one(random, [str.title, str.upper, str.lower])(" ".join(words))


def _one(random: Random, choices: Sequence):
    return choices[random.integers(len(choices))]
