"""Drawn surfaces, sound or with one defect: a hole, a chip or a hairline crack."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

SOUND = "sound"
Box = tuple[int, int, int, int]  # left, top, right, bottom


def _noise(random: np.random.Generator, shape: tuple[int, int], grain: tuple[float, float]) -> np.ndarray:
    """[height, width] with a deviation of about 1, whose blobs are `grain` pixels high and wide."""
    coarse = random.standard_normal([int(side / blob) + 2 for side, blob in zip(shape, grain, strict=True)], np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _wood(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    rings = np.sin(np.arange(shape[1], dtype=np.float32) / 7 + 3 * _noise(random, shape, (300, 60)))
    return (1 + 0.08 * rings + 0.05 * _noise(random, shape, (40, 2)))[..., None] * np.float32([170, 125, 80])


def _cloth(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    down, across = (np.sin(steps / 1.9 + 0.6 * _noise(random, shape, (70, 70))) for steps in np.indices(shape, "f"))
    return (1 + 0.16 * down * across + 0.05 * _noise(random, shape, (2, 2)))[..., None] * np.float32([105, 125, 160])


def _stone(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    shades = sum(0.04 * _noise(random, shape, (grain, grain)) for grain in (2, 6, 20, 90))
    return (1 + shades)[..., None] * np.float32([165, 160, 150])


def _steel(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    shades = 0.07 * _noise(random, shape, (1.5, 120)) + 0.06 * _noise(random, shape, (250, 250))
    return (1 + shades)[..., None] * np.float32([150, 155, 162])


def _hole(random: np.random.Generator, mask: np.ndarray, centre: np.ndarray, size: float) -> float:
    cv2.circle(mask, centre.astype(int).tolist(), round(size / 2), 255, -1, cv2.LINE_AA)
    return 0.25


def _chip(random: np.random.Generator, mask: np.ndarray, centre: np.ndarray, size: float) -> float:
    angles = np.linspace(0, 2 * np.pi, 7, endpoint=False) + random.uniform(0, 0.7, 7)
    corners = centre + size * random.uniform(0.3, 0.65, (7, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    cv2.fillPoly(mask, [corners.astype(np.int32)], 255, cv2.LINE_AA)
    return 1.3


def _crack(random: np.random.Generator, mask: np.ndarray, centre: np.ndarray, size: float) -> float:
    angles = random.uniform(0, np.pi) + random.normal(0, 0.55, 12)
    path = np.cumsum(size / 3 * np.column_stack([np.cos(angles), np.sin(angles)]), axis=0)
    cv2.polylines(mask, [(centre + path - path.mean(axis=0)).astype(np.int32)], False, 255, 1, cv2.LINE_AA)
    return 0.7


TEXTURES = {"wood": _wood, "cloth": _cloth, "stone": _stone, "steel": _steel}
# Each draws its shape into a mask, and gives the factor by which it changes the brightness there.
DEFECTS: dict[str, Callable[..., float]] = {"hole": _hole, "chip": _chip, "crack": _crack}


def draw_surfaces(
    folder: Path, texture: str, defects: list[str], images: int, shape: tuple[int, int], size: float
) -> dict[str, Box]:
    """A folder of `images` pictures for each defect, and one of sound ones. Gives each defect's box, by path.

    Holes and chips are about `size` pixels wide. A crack is one pixel wide and four times `size` long.
    """
    boxes = {}
    for kind, category in enumerate([SOUND, *defects]):
        (folder / category).mkdir(parents=True)
        for number in range(images):
            random, path = np.random.default_rng([kind, number]), f"{category}/{number:03}.jpg"
            pixels = TEXTURES[texture](random, shape) * np.float32(random.uniform(0.9, 1.1))
            if category != SOUND:
                mask, centre = np.zeros(shape, np.uint8), random.uniform(0.1, 0.9, 2) * shape[::-1]
                factor = DEFECTS[category](random, mask, centre, size * random.uniform(0.7, 1.3))
                pixels *= 1 + (factor - 1) / 255 * mask[..., None].astype(np.float32)
                left, top, width, height = cv2.boundingRect(mask)
                boxes[path] = left, top, left + width, top + height
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path, quality=90)
    return boxes
