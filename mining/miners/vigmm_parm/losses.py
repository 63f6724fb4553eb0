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


def sampled_triplet_loss(anchor: torch.Tensor, positives: torch.Tensor, negatives: torch.Tensor) -> torch.Tensor:
    """The mean for one anchor over all pairs of [positives, dimensions] and [negatives, dimensions]; 0 for none."""
    near, far = (torch.linalg.vector_norm(others - anchor, dim=1) for others in (positives, negatives))
    excess = (near[:, None] - far + MARGIN).relu()
    return excess.sum() / max(excess.numel(), 1)


def multi_pattern_loss(anchor: torch.Tensor, positives: torch.Tensor, negatives: torch.Tensor) -> torch.Tensor:
    """log(1 + sum over those pairs of exp(anchor . negative - anchor . positive))."""
    gaps = (negatives @ anchor)[:, None] - positives @ anchor
    return torch.cat([gaps.new_zeros(1), gaps.flatten()]).logsumexp(dim=0)
