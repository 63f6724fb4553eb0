"""A category's feature queue: the tokens that recur in its images and not in the reference."""

from collections.abc import Callable

import torch

from mining.features.onednn import dots
from mining.features.tokens import peak_responses
from mining.miners.places import with_few_backgrounds
from mining.miners.vigmm_parm.options import VigmmParmOptions


def feature_queue(
    own: torch.Tensor,
    reference: torch.Tensor,
    centres: torch.Tensor,
    free: torch.Tensor,
    on_background: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    options: VigmmParmOptions,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The image and the place of each token in the queue: the good matches of the cluster centres that stand out most.

    Tokens are [images, places, channels]. Only places that are `free`, [images, places], can enter.
    """
    best, places = dots(own, centres).masked_fill_(~free[..., None], -1).max(dim=1)
    elsewhere = peak_responses(centres, reference)
    thresholds = elsewhere.quantile(options.queue_quantile, dim=0)
    is_background = on_background(places, best > thresholds)
    # Between a centre's good matches here and its usual ones elsewhere. Where all are slight, less will do, and the
    # subject's are not measured against those of a background.
    margins = best.quantile(0.75, dim=0) - elsewhere.median(dim=0).values
    widest = torch.where(is_background, margins.max(), (margins * ~is_background).max())
    stands_out = margins >= (0.3 * widest).clamp_max(options.least_margin)
    lead = (best - thresholds).relu().mean(dim=0) * stands_out
    ranked = lead.argsort(descending=True, stable=True)[: int(lead.count_nonzero())].tolist()
    chosen = with_few_backgrounds(ranked, is_background.tolist(), options.queued_clusters)
    images, centre = (best[:, chosen] > thresholds[chosen]).nonzero(as_tuple=True)
    cells = (images * own.shape[1] + places[:, chosen][images, centre]).unique()
    return cells // own.shape[1], cells % own.shape[1]
