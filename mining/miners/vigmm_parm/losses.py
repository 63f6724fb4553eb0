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
