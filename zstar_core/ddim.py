"""DDIM inversion and sampling, written with x = z + sigma·eps, where an Euler step is a DDIM step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

NoiseModel = Callable[[Tensor, float], Tensor]
"""eps(x, sigma), for latents [B, 4, h, w] in the UNet's own scale"""

LAST_TIMESTEP = 990
ANCHOR = 0.01
"""How much of its departure from the photo a run gives up at each step, as in the authors' code"""


def schedule(noise_levels: Tensor, steps: int, denoise: float) -> tuple[float, ...]:
    """Rising sigmas, from the model's sigma for each of its 1000 timesteps. The defaults give 0, 33, ... 792."""
    timesteps = torch.linspace(0, denoise * LAST_TIMESTEP, steps).round().long().unique()
    return tuple(noise_levels.cpu().float()[timesteps].tolist())


def sigma_window(noise_levels: Tensor, start_percent: float, end_percent: float) -> tuple[float, float]:
    """The lowest and highest sigma of a span of the way from pure noise (0) to the clean picture (1)."""
    low, high = (float(noise_levels[round((1 - percent) * 999)]) for percent in (end_percent, start_percent))
    return (0.0 if end_percent == 1 else low * 0.9999), (float("inf") if start_percent == 0 else high * 1.0001)


@dataclass(frozen=True)
class Inversion:
    """A latent's path to noise, kept on the CPU."""

    latent: Tensor
    sigmas: Sequence[float]
    states: Sequence[Tensor]
    noises: Sequence[Tensor]


def invert(model: NoiseModel, latent: Tensor, sigmas: Sequence[float]) -> Inversion:
    """One evaluation for each sigma."""
    latent = latent.cpu().float()
    states, noises = [latent * (1 + sigmas[0] ** 2) ** 0.5], []
    for sigma, following in zip(sigmas, [*sigmas[1:], None], strict=True):
        noises.append(model(states[-1], sigma))
        if following is not None:
            states.append(states[-1] + (following - sigma) * noises[-1])
    return Inversion(latent, sigmas, states, noises)


def sample(
    model: NoiseModel,
    inversion: Inversion,
    start: Tensor | None = None,
    mask: Tensor | None = None,
    anchor: float = ANCHOR,
) -> Tensor:
    """Walk back along an inversion, following only the departure d from it.

    Subtracting the inversion's own noise cancels its error, so with the same model the result is the latent itself,
    with no null-text optimization. Where `mask` is 0 the latent is kept.
    """
    d = torch.zeros_like(inversion.latent) if start is None else start
    kept = (1 - anchor) * (1 if mask is None else mask > 0)
    sigmas = inversion.sigmas
    path = zip(inversion.states, inversion.noises, sigmas, [0.0, *sigmas[:-1]], strict=True)
    for x, noise, sigma, lower in reversed(list(path)):
        d = kept * d
        d = d + (lower - sigma) * (model(x + d, sigma) - noise)
    return inversion.latent + (d if mask is None else d * mask)
