"""The ways in which copies of a photo are made, for the benchmark and the tests of the search for copies."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def mirrored(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(image)


def turned(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return image.rotate(90 * int(random.integers(1, 4)), expand=True)


def tilted(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """By 3 to 15 degrees, with black corners."""
    return image.rotate(random.uniform(3, 15) * random.choice([-1, 1]), Image.Resampling.BILINEAR)


def cropped(image: Image.Image, random: np.random.Generator, shares: tuple[float, float] = (0.8, 0.8)) -> Image.Image:
    size = np.rint(np.multiply(image.size, shares)).astype(int)
    corner = random.integers(image.size - size + 1)
    return image.crop((*corner.tolist(), *(corner + size).tolist()))


def resized(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """To between a third and twice the size, but not below 32 pixels."""
    scale = max(2 ** random.uniform(-1.6, 1), 32 / min(image.size))
    return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)


def recompressed(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """As a JPEG of quality 20 to 50."""
    _, data = cv2.imencode(".jpg", np.array(image)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(20, 51))])
    return Image.fromarray(np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))[..., ::-1])


def jittered(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Brightness, contrast and saturation by up to 40%."""
    for enhancer in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
        image = enhancer(image).enhance(random.uniform(0.6, 1.4))
    return image


def hue_shifted(image: Image.Image, random: np.random.Generator, most: float = 0.5) -> Image.Image:
    shades = np.array(image.convert("HSV"))
    shades[..., 0] += np.uint8(int(random.uniform(-most, most) * 256) % 256)
    return Image.frombytes("HSV", image.size, shades.tobytes()).convert("RGB")


def greyscale(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return image.convert("L").convert("RGB")


def marked(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """With a red and white tag, an eighth of each side long."""
    image, size = image.copy(), np.array(image.size) // 8
    corner = random.integers(image.size - size)
    ImageDraw.Draw(image).rectangle((*corner, *(corner + size)), "white", "red", max(int(size.min()) // 4, 1))
    return image


def next_frame(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """The camera moves by up to 4% of the side, a part of the scene by 3% more, and the sensor adds noise."""
    y, x = np.mgrid[0 : 1 : image.height * 1j, 0 : 1 : image.width * 1j]
    places = x + 1j * y - (0.5 + 0.5j)
    subject = np.exp(-((np.abs(places - complex(*random.uniform(-0.25, 0.25, 2))) / 0.22) ** 4))
    places *= 0.92 + complex(*random.uniform(-0.02, 0.02, 2))
    places += complex(*random.uniform(-0.04, 0.04, 2)) + 0.03 * np.exp(2j * np.pi * random.random()) * subject
    columns, rows = (places.real + 0.5) * (image.width - 1), (places.imag + 0.5) * (image.height - 1)
    moved = cv2.remap(
        np.array(image), columns.astype("f4"), rows.astype("f4"), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
    )
    return Image.fromarray((moved + random.normal(0, 3, (*x.shape, 1))).clip(0, 255).astype(np.uint8))


def augmented(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Cropped to 70-100% of each side, stretched to a square and jittered; by chance mirrored, turned or tilted."""
    side = min(*image.size, 256)
    image = cropped(image, random, tuple(random.uniform(0.7, 1, 2))).resize((side, side), Image.Resampling.BILINEAR)
    image = hue_shifted(jittered(image, random), random, most=0.1)
    chances: dict[Change, float] = {mirrored: 0.5, turned: 0.3, tilted: 0.3, greyscale: 0.1}
    for change, chance in chances.items():
        image = change(image, random) if random.random() < chance else image
    return image


CHANGES: dict[str, Change] = {
    "Mirrored": mirrored,
    "Quarter turns": turned,
    "Tilted": tilted,
    "Cropped to 80%": cropped,
    "Resized": resized,
    "Recompressed": recompressed,
    "Brightness, contrast": jittered,
    "Hue": hue_shifted,
    "Greyscale": greyscale,
    "Small mark": marked,
    "Next frame": next_frame,
    "Augmented": augmented,
}
