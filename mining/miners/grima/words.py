"""The visual vocabulary, and images as grids of its words."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mining.features.tokens import mean_token, spherical_kmeans, unit_tokens
from mining.grids import cut_holes
from mining.miners.base import Arrays

_TOKENS_PER_WORD = 100
_LEAST_TOKENS = 30_000
_ROUNDS = 10
_IMAGES_REMEMBERED = 4096


class WordMaps(NamedTuple):
    """Both are [images, rows, columns], or [rows, columns] for one image."""

    words: np.ndarray
    likeness: np.ndarray  # the cosine between each place and its word


def fit_vocabulary(maps: np.ndarray, words: int, seed: int) -> Arrays:
    """k-means on a sample of the places in [images, rows, columns, channels]."""
    random = np.random.default_rng(seed)
    places = maps.reshape(-1, maps.shape[-1])
    sample = places[np.sort(random.permutation(len(places))[: max(_LEAST_TOKENS, _TOKENS_PER_WORD * words)])]
    mean = mean_token(sample[None, None])
    centres = spherical_kmeans(unit_tokens(sample[None, None], mean)[0], words, random, _ROUNDS)
    return {"mean": mean, "words": centres.cpu().numpy()}


def nearest_words(vocabulary: Arrays, maps: np.ndarray) -> WordMaps:
    """Remembers recent images, since every fold and every category asks about the same ones."""
    known = _known_images(_digest(vocabulary["words"]) + _digest(vocabulary["mean"]))
    found = []
    for image in maps:
        key = image.shape, _digest(image)
        if (words := known.get(key)) is None:
            if len(known) >= _IMAGES_REMEMBERED:
                known.clear()
            words = known[key] = quantise(vocabulary, image)
        found.append(words)
    return WordMaps(*map(np.stack, zip(*found, strict=True)))


def quantise(vocabulary: Arrays, image: np.ndarray) -> WordMaps:
    """Of one map, [rows, columns, channels]."""
    cosines = word_cosines(vocabulary, image)
    return WordMaps(cosines.argmax(axis=-1).astype(np.int16), cosines.max(axis=-1))


def word_cosines(vocabulary: Arrays, image: np.ndarray) -> np.ndarray:
    """[rows, columns, words]"""
    tokens = unit_tokens(image[None], vocabulary["mean"])[0]
    return (tokens.cpu().numpy() @ vocabulary["words"].T).reshape(*image.shape[:2], -1)


def word_grids(words: np.ndarray) -> np.ndarray:
    """What is mined and matched: the words of each image, with uniform regions hollowed out."""
    return np.stack([cut_holes(image) for image in words])


@lru_cache(maxsize=2)
def _known_images(vocabulary_digest: bytes) -> dict[tuple, WordMaps]:
    return {}


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()
