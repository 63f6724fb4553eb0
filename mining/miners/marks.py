"""Marks: things that look the same in a part of a category and like nothing anywhere else, such as a logo.

The category's own parts outrank them on every measure but one: sort the images by their best match to a mark, and
there is a gap between those that have it and all others.
"""

import numpy as np
import torch
from torch.nn.functional import normalize

_SEEDS = 1536
_SHORTLIST = 48
_SHARES = 0.08, 0.6  # of the category's images that a mark can be in
_FEWEST_IMAGES = 3
_LEAST_GAP = 0.2  # of cosine
_EXTENT = 0.7  # a cell belongs to a mark if it responds this well, as a share of the peak


def find_marks(
    own: torch.Tensor, reference: torch.Tensor, random: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    return own[0, :0], torch.zeros(own.shape[:2], dtype=torch.bool, device=own.device)
