"""Noise that is the same on every run, for strokes to start from."""

from functools import cache

import torch
from torch import Tensor

GRAIN_CHANNELS = 4
GRAIN_PERIOD = 251


@cache
def _grain_field() -> Tensor:
    with torch.inference_mode(False):
        uniform = torch.rand(GRAIN_PERIOD, GRAIN_PERIOD, GRAIN_CHANNELS, generator=torch.Generator().manual_seed(0))
        return (uniform - 0.5) * 12**0.5


def grain(like: Tensor, origin: tuple[int, int], stride: int) -> Tensor:
    """Fixed noise for the feature map `like`, tied to the picture so that tiles agree.

    Strokes in a flat sky have to start from something. Without this they grow out of sensor noise, or form a grid.
    """
    rows, columns = (
        (torch.arange(side) + start // stride + 7 * stride) % GRAIN_PERIOD
        for side, start in zip(like.shape[2:], origin, strict=True)
    )
    return _grain_field()[rows][:, columns][None].movedim(-1, 1).to(like)
