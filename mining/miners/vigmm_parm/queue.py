"""A category's feature queue: the tokens that recur in its images and not in the reference."""

import torch

from mining.features.onednn import dots
from mining.features.tokens import peak_responses
from mining.miners.vigmm_parm.options import VigmmParmOptions


def feature_queue(
    own: torch.Tensor, reference: torch.Tensor, centres: torch.Tensor, free: torch.Tensor, options: VigmmParmOptions
) -> tuple[torch.Tensor, torch.Tensor]:
    """The image and the place of each token in the queue: the good matches of the cluster centres that stand out most.

    Tokens are [images, places, channels]. Only places that are `free`, [images, places], can enter.
    """
    best, places = dots(own, centres).masked_fill_(~free[..., None], -1).max(dim=1)
    elsewhere = peak_responses(centres, reference)
    thresholds = elsewhere.quantile(options.queue_quantile, dim=0)
    # Between a centre's good matches here and its usual ones elsewhere. Where all are slight, less will do.
    margins = best.quantile(0.75, dim=0) - elsewhere.median(dim=0).values
    stands_out = margins >= min(options.least_margin, 0.3 * float(margins.max()))
    lead = (best - thresholds).relu().mean(dim=0) * stands_out
    chosen = lead.argsort(descending=True, stable=True)[: min(options.queued_clusters, int(lead.count_nonzero()))]
    images, centre = (best[:, chosen] > thresholds[chosen]).nonzero(as_tuple=True)
    cells = (images * own.shape[1] + places[:, chosen][images, centre]).unique()
    return cells // own.shape[1], cells % own.shape[1]
