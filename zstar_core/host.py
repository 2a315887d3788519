"""What Z* needs from whichever program runs Stable Diffusion."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from torch import Tensor

from .attention import Intervention
from .ddim import NoiseModel
from .family import Family

Result = TypeVar("Result")


class Host(Protocol):
    family: Family
    native_size: int
    noise_levels: Tensor
    """The sigma of each of the 1000 timesteps"""

    def identity(self, for_style: bool) -> object:
        """The objects and values that an inversion depends on."""

    def encode(self, picture: Tensor) -> Tensor:
        """[1, 3, H, W] in 0-1 → a latent in the UNet's scale."""

    def decode(self, latent: Tensor) -> Tensor:
        """The reverse of `encode`."""

    def run(
        self,
        work: Callable[[NoiseModel], Result],
        shape: Sequence[int],
        sigmas: Sequence[float],
        intervention: Intervention | None = None,
        for_style: bool = False,
    ) -> Result:
        """Lend `work` the UNet, for fp32 CPU latents of `shape`. A style never sees the photo's prompt or hint."""
