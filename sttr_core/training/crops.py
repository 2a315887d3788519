"""How training cuts its examples out of photos and paintings."""

import random

import torch
from PIL import Image
from torch import Tensor

from ...imaging.files import from_bytes
from ..inference import fit_style

MOSAIC_SOURCE_SIDE = 320
SEAM = 16


def _crop(image: Image.Image, extent: float, side: int, rng: random.Random) -> Tensor:
    """A random square `extent` pixels wide, scaled to `side`."""
    extent = min(extent, *image.size)
    left, top = (rng.uniform(0, length - extent) for length in image.size)
    box = (left, top, min(left + extent, image.width), min(top + extent, image.height))
    return from_bytes(image.resize((side, side), Image.Resampling.BICUBIC, box).convert("RGB"))


def square(image: Image.Image, side: int, rng: random.Random) -> Tensor:
    """Most of the picture, as the paper trains."""
    return _crop(image, min(image.size) * rng.uniform(0.85, 1), side, rng)


def mosaic(image: Image.Image, side: int, rng: random.Random) -> Tensor:
    """Four parts of one photo in one small square.

    Judged alone, a crop of sky would have to show the style's whole variety, and skies would fill with clutter.
    """
    extent = side / rng.uniform(0.9, 1.8) * min(image.size) / MOSAIC_SOURCE_SIDE
    a, b, c, d = (_crop(image, extent, side, rng) for _ in range(4))

    def ramp() -> Tensor:
        return ((torch.arange(side) - side * rng.uniform(0.35, 0.65)) / SEAM + 0.5).clamp(0, 1)

    return a.lerp(b, ramp()).lerp(c.lerp(d, ramp()), ramp()[:, None])


def with_sensor_noise(picture: Tensor, rng: random.Random) -> Tensor:
    """Teaches the model not to build strokes on noise, which would flicker."""
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    return picture + (torch.rand(picture.shape, generator=generator) - 0.5) * rng.uniform(0, 0.04)


def style_view(image: Image.Image, view: int, rng: random.Random) -> Tensor:
    """View 0 is the painting as `stylize` sees it. Others are closer, turned and recolored, as further styles."""
    if view == 0:
        return fit_style(from_bytes(image))[0]
    closer = _crop(image, min(image.size) * rng.uniform(0.6, 0.85), MOSAIC_SOURCE_SIDE, rng)
    return closer.rot90(rng.randrange(4), (2, 3))[:, rng.sample(range(3), 3)]
