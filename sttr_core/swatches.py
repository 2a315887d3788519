"""Brushwork borrowed from the style itself: each spot of the photo takes the swatch that runs most like it.

Only the texture of a swatch is taken, without its color or anything as wide as the swatch, and it is seen through a
window half its size. That is too little to carry the style's subject over.
"""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.palette import luminance, spread_indices

SHRINK = 4
"""Swatches are matched on pictures this many times smaller. The lengths below are in their pixels."""
PITCH = 4
"""From one swatch's center to the next. A swatch is twice as wide, and fades into its neighbors."""
MATCHED = 6
"""The side of a swatch's middle, which is all that is compared"""
BROAD = 7
"""Anything wider counts as color, not texture"""
SWATCHES = 4096
COLOR_WEIGHT = 0.6
UNREST = 1.1


def _describe(colors: Tensor, forms: Tensor, stride: int) -> Tensor:
    """The contrast, pattern and color of squares of one shrunken picture, as [rows, columns, features]."""
    window = torch.hann_window(MATCHED + 4, periodic=False, device=forms.device)[2:-2]
    window = torch.outer(window, window).flatten() / window.sum() ** 2
    squares = forms[0, 0].unfold(0, MATCHED, stride).unfold(1, MATCHED, stride).flatten(2)
    pattern = (squares - (squares @ window)[..., None]) * window.sqrt()
    color = F.avg_pool2d(colors, MATCHED, stride)[0].movedim(0, -1) - 0.5
    return torch.cat([pattern.norm(dim=2, keepdim=True), pattern, COLOR_WEIGHT * color], 2)


def _best(scores: Tensor) -> Tensor:
    """`argmax(1)` in two rounds, since a CPU finds a maximum many times faster than its place."""
    groups = scores.unflatten(1, (-1, 64))
    group = groups.amax(2).argmax(1)
    return group * 64 + groups[torch.arange(len(group), device=group.device), group].argmax(1)


@dataclass(frozen=True)
class Swatches:
    """One style, cut up for borrowing. Always fp32, since a rounding error can change which swatch wins."""

    texture: Tensor
    """[H, W, 3]: the style less its broad colors"""
    starts: Tensor
    """[SWATCHES]: each swatch's first pixel in `texture`, counted row by row"""
    keys: Tensor
    """[SWATCHES, features + 1]; the last turns a dot product into a distance"""
    unrest: Tensor
    """The deviation of the noise that varies the choice of swatches"""

    @staticmethod
    def cut(style: Tensor, visible: Tensor | None = None) -> "Swatches":
        """From [1, 3, H, W] with sides of 32 or more, keeping to the boolean [H, W] `visible` as far as possible."""
        small = F.avg_pool2d(style, SHRINK)
        broad = F.avg_pool2d(F.pad(small, (BROAD // 2,) * 4, "replicate"), BROAD, 1)
        texture = style - F.interpolate(broad, style.shape[2:], mode="bilinear")
        seen = torch.ones_like(small[0, :1]) if visible is None else F.avg_pool2d(visible[None].float(), SHRINK)
        seen = F.avg_pool2d(seen, 2 * PITCH, 1)[0]
        corners = (seen == seen.max()).nonzero()
        rows, columns = corners[spread_indices(len(corners), SWATCHES).to(corners.device)].T
        inset = PITCH - MATCHED // 2
        keys = _describe(small, luminance(small), 1)[rows + inset, columns + inset]
        return Swatches(
            texture[0].movedim(0, -1).contiguous(),
            (rows * style.shape[3] + columns) * SHRINK,
            torch.cat([keys, keys.square().sum(1, keepdim=True) / -2], 1),
            # From the calmer swatches, so that a style with bare paper leaves a sky bare.
            UNREST * keys[:, 0].sort().values[SWATCHES // 4],
        )

    def borrow(self, colors: Tensor, forms: Tensor, noise: Tensor) -> Tensor:
        """Texture [1, 3, H, W] for a picture, from its shrunken colors and forms, and noise of deviation 1."""
        # Without noise, a flat sky would take one swatch over and over.
        guide = F.pad(torch.cat([colors, forms + self.unrest * noise], 1), (MATCHED // 2,) * 4, "replicate")
        queries = F.pad(_describe(guide[:, :3], guide[:, 3:], PITCH), (0, 1), value=1.0)
        # In pieces that stay in the processor's cache.
        nearest = torch.cat([_best(piece @ self.keys.T) for piece in queries.flatten(0, 1).split(256)])
        return self._sew(self.starts[nearest].view(queries.shape[:2]))

    def _sew(self, starts: Tensor) -> Tensor:
        """Each square between four swatch centers blends a quarter of each."""
        side, width = PITCH * SHRINK, self.texture.shape[1]
        runs = self.texture.flatten().unfold(0, 3 * side, 3)
        steps = torch.arange(side, device=starts.device)
        lines = starts[:, None] + steps[:, None] * width
        # Unrelated textures keep their contrast where the squares of their weights sum to 1. Short fades blur less.
        rise = torch.sin((steps + 0.5) * (torch.pi / 2 / side)) ** 4
        rise = rise / rise.hypot(rise.flip(0))
        fades = (rise.flip(0), rise)
        rows, columns = (count - 1 for count in starts.shape)
        quilt = self.texture.new_zeros(rows, side, columns, 3 * side)
        for down, right in product((0, 1), repeat=2):
            quarter = lines[down : down + rows, :, right : right + columns] + side * ((1 - down) * width + 1 - right)
            fade = fades[down][:, None, None] * fades[right].repeat_interleave(3)
            quilt.addcmul_(runs.index_select(0, quarter.flatten()).view_as(quilt), fade)
        return quilt.view(1, rows * side, -1, 3).movedim(-1, 1)
