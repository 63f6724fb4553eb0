"""Where torch runs, and in what precision."""

from functools import cache

import torch


@cache
def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def inference_dtype() -> torch.dtype:
    """Half precision where the hardware computes it natively: emulated, it is slower than float32."""
    if best_device().type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
