"""Where the subject of a category's images is, from no box: photographers frame it, and the class token is about it."""

import numpy as np
import torch
from torch.nn.functional import normalize

from mining.features.maps import FeatureSet
from mining.features.tokens import as_tensor, peak_responses, unit_tokens

_CENTRE, _RIM = 1 / 6, 0.4  # how far from the image's middle the one ends and the other begins, as shares of the side
_COMPARED_IMAGES, _TOKENS_AN_IMAGE = 128, 128


def backdrop(features: FeatureSet, mean: np.ndarray) -> float:
    """By how much the two sides of an image are more like each other than like its middle, as a mean cosine.

    It is above zero where something stands before a background, and not where the pictures show places.
    """
    columns = np.concatenate([grid[:, [0, grid.shape[1] // 2, -1]] for grid in features.grids])
    left, middle, right = unit_tokens(columns[:, None], mean).unbind(dim=1)
    return float((left * right - (left + right) / 2 * middle).sum(dim=1).mean())


def alikeness(features: FeatureSet) -> float:
    """The median cosine between a token and the nearest one in other images.

    It is high where all pictures show one surface, or one kind of thing in one way, as in an inspection.
    """
    random = np.random.default_rng(0)
    cells = (grid.reshape(-1, grid.shape[-1]) for grid in features[:_COMPARED_IMAGES].grids)
    drawn = np.stack([random.choice(each, _TOKENS_AN_IMAGE) for each in cells])
    tokens, asked = normalize(as_tensor(drawn).float(), dim=2), max(len(drawn) // 4, 1)
    probes = tokens[:asked, : _TOKENS_AN_IMAGE // 8].flatten(0, 1)
    return float(peak_responses(probes, tokens[asked:]).amax(dim=0).median()) if len(tokens) > 1 else 0.0


def prominence_maps(features: FeatureSet, mean: np.ndarray) -> list[np.ndarray]:
    """For each of a category's images, [rows, columns]: by how much a cell is more like the subject than the rim is.

    Likeness is a cosine with one direction. It leads from the images' rims to their centres, which alone would miss a
    subject that stands aside, and towards their class tokens, which alone would take a rock face for the subject.
    """
    batches = [(images, batch.shape, unit_tokens(batch.maps, mean)) for images, batch in features.by_shape()]
    totals = [_centre_and_rim(*shape) @ tokens.sum(dim=0) for _, shape, tokens in batches]
    centre, rim = torch.stack(totals).sum(dim=0) / len(features)
    class_token = normalize(as_tensor(features.pooled).float(), dim=1).mean(dim=0)
    direction = normalize(normalize(centre - rim, dim=0) + normalize(class_token, dim=0), dim=0)
    maps: dict[int, np.ndarray] = {}
    for images, shape, tokens in batches:
        leads = (tokens @ direction - rim @ direction).unflatten(1, shape).cpu().numpy()
        maps.update(zip(images.tolist(), leads, strict=True))
    return [maps[image] for image in range(len(features))]


def _centre_and_rim(rows: int, columns: int) -> torch.Tensor:
    """[2, places]: the weights that give the mean of each."""
    down, across = (abs((np.arange(cells) + 0.5) / cells - 0.5) for cells in (rows, columns))
    distance = np.maximum.outer(down, across).ravel()
    zones = np.stack([distance <= max(_CENTRE, distance.min()), distance >= min(_RIM, distance.max())])
    return as_tensor((zones / zones.sum(axis=1, keepdims=True)).astype(np.float32))
