"""The paper's losses: cross-entropy makes patterns discriminative, and the triplet loss makes them frequent."""

import torch

BALANCE = 0.8  # of the triplet loss against cross-entropy
MARGIN = 0.5


def triplet_loss(features: torch.Tensor, components: torch.Tensor, margin: float = MARGIN) -> torch.Tensor:
    """Each of [features, dimensions] is an anchor, against the mean of its own component and of the nearest other."""
    present, own = components.unique(return_inverse=True)
    if len(present) < 2:
        return features.sum() * 0
    members = torch.nn.functional.one_hot(own).to(features.dtype)
    distances = torch.cdist(features, members.T @ features / members.sum(dim=0)[:, None])
    positive = distances.gather(1, own[:, None])[:, 0]
    negative = distances.masked_fill(members.bool(), torch.inf).amin(dim=1)
    return (positive - negative + margin).relu().mean()


def sampled_triplet_loss(cosines: torch.Tensor, positive: torch.Tensor, negative: torch.Tensor) -> torch.Tensor:
    """For each anchor, the mean over its pairs of a positive and a negative; 0 if it has none.

    All three are [anchors, samples]: the cosine between two unit vectors, and which part the sample plays.
    """
    distances = (2 - 2 * cosines).clamp_min(1e-6).sqrt()
    pairs = positive[:, :, None] & negative[:, None]
    excess = (distances[:, :, None] - distances[:, None] + MARGIN).relu()
    return (excess * pairs).sum(dim=(1, 2)) / pairs.sum(dim=(1, 2)).clamp_min(1)


def multi_pattern_loss(cosines: torch.Tensor, positive: torch.Tensor, negative: torch.Tensor) -> torch.Tensor:
    """log(1 + sum over those pairs of exp(anchor . negative - anchor . positive))."""
    return ((cosines.exp() * negative).sum(dim=1) * ((-cosines).exp() * positive).sum(dim=1)).log1p()
