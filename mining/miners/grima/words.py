"""The visual vocabulary, and images as grids of its words."""

from typing import NamedTuple

import numpy as np

from mining.features.tokens import as_tensor, mean_token, spherical_kmeans, unit_tokens
from mining.grids import cut_holes
from mining.miners.base import Arrays

_TOKENS_PER_WORD = 100
_LEAST_TOKENS = 30_000
_ROUNDS = 10
_TOKENS_AT_ONCE = 4096


class WordMaps(NamedTuple):
    """Both are [images, rows, columns]."""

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
    centres, places = as_tensor(vocabulary["words"]), maps.reshape(1, 1, -1, maps.shape[-1])
    words, likeness = np.empty(places.shape[2], np.int16), np.empty(places.shape[2], np.float32)
    for start in range(0, len(words), _TOKENS_AT_ONCE):
        part = slice(start, start + _TOKENS_AT_ONCE)
        cosines = (unit_tokens(places[:, :, part], vocabulary["mean"])[0] @ centres.T).cpu().numpy()
        words[part] = cosines.argmax(axis=1)
        likeness[part] = cosines[np.arange(len(cosines)), words[part]]
    return WordMaps(words.reshape(maps.shape[:3]), likeness.reshape(maps.shape[:3]))


def word_grids(words: np.ndarray) -> np.ndarray:
    """What is mined and matched: the words of each image, with uniform regions hollowed out."""
    return np.stack([cut_holes(image) for image in words])
