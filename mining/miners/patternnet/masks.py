"""Which pixels make a pattern's filters fire: the paper's deconvolution, which is backpropagation."""

import numpy as np
import torch
from scipy import ndimage

_BLUR = 1 / 32  # of the image's side; single pixels' gradients are speckled
_LEAST_INFLUENCE = 0.4  # of the way from the median pixel's to the greatest


def gradient_masks(pixels: torch.Tensor, responses: torch.Tensor) -> np.ndarray:
    """[filters, height, width]: for each of `responses`, the pixels that it depends on most.

    A deep filter's gradient is non-zero nearly everywhere, so the paper's test for that would keep the whole image.
    """
    gradients = [torch.autograd.grad(response, pixels, retain_graph=True)[0] for response in responses]
    magnitudes = torch.stack(gradients).norm(dim=-1).cpu().numpy()
    influence = ndimage.gaussian_filter(magnitudes, _BLUR * magnitudes[0].size ** 0.5, axes=(1, 2))
    influence -= np.median(influence, axis=(1, 2), keepdims=True)
    return influence > _LEAST_INFLUENCE * influence.max(axis=(1, 2), keepdims=True)
