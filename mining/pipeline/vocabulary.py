"""Visual words for all that recurs in some images, be it a sky or a sticker. No label is used."""

import numpy as np
import torch
from torch.nn.functional import normalize

from mining.features.tokens import best_matches, peak_responses, rough, spherical_kmeans, tokens_to_cluster

_CLUSTERS = 32, 224  # broad words, and fine ones
_SEEDS, _SHORTLIST, _RARE_WORDS = 4096, 1024, 256
_FEW_IMAGES, _MANY_IMAGES = 8, 0.1  # a rare thing is in so many images, and not in this share
_SAME_WORD = 0.8  # a cosine
_WORDS_AT_ONCE = 128


def visual_words(tokens: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Unit words, [words, channels], from unit tokens of [images, places, channels]."""
    common = [spherical_kmeans(tokens_to_cluster(tokens, count, random), count, random) for count in _CLUSTERS]
    return torch.cat([*common, _rare_words(tokens, random)])


def _rare_words(tokens: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """What is too small for a cluster of its own: single tokens that a few other images match far better than most."""
    flat = tokens.flatten(0, 1)
    seeds = flat[random.permutation(len(flat))[:_SEEDS]]
    ranked = peak_responses(seeds, rough(tokens)).sort(dim=0, descending=True).values
    many = min(max(int(_MANY_IMAGES * len(tokens)), 2 * _FEW_IMAGES), len(tokens) - 1)
    leads = ranked[1 : 1 + _FEW_IMAGES].mean(dim=0) - ranked[many]  # a seed's best match is itself
    shortlist = seeds[leads.argsort(descending=True, stable=True)[:_SHORTLIST]]
    words = torch.cat([_mean_of_best_matches(part, tokens) for part in shortlist.split(_WORDS_AT_ONCE)])
    alike, kept = (words @ words.T).cpu().numpy() >= _SAME_WORD, list[int]()
    for word in range(len(words)):
        if not alike[word, kept].any():
            kept.append(word)
    return words[kept[:_RARE_WORDS]]


def _mean_of_best_matches(seeds: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    peaks, matches = best_matches(seeds, tokens)
    images = peaks.argsort(dim=0, descending=True, stable=True)[:_FEW_IMAGES]
    return normalize(matches[images, torch.arange(len(seeds), device=seeds.device)].mean(dim=0), dim=1)
