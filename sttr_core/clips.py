"""`stylize_video`: the STTR engine on a clip."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ..errors import RestyleError
from ..imaging.files import from_bytes, to_bytes
from ..imaging.jobs import Jobs, Style, pick
from ..imaging.palette import SAMPLE_SIZE, sample_colors
from ..imaging.progress import Progress, no_progress
from ..imaging.video import Clip, Frame, rewrite_clip
from ..settings import STRENGTH, STROKE_SIZE
from .base import EncodedStyle, Scene, StyleTransformer
from .inference import Painter, StyleInput, encode_mix


class FramePainter:
    """Paints the frames of one clip, in order."""

    def __init__(self, painter: Painter, mix: Sequence[Style[EncodedStyle]], mask: Tensor | None = None) -> None:
        from ..imaging.steadiness import Steadier

        self.painter, self.mix, self.mask = painter, mix, mask
        self.steadier, self.index, self.cursor = Steadier(), 0, 0
        self.colors = torch.empty(1, SAMPLE_SIZE, 3)

    def _masks(self) -> tuple[list[Style[EncodedStyle]], Tensor | None]:
        mix = [s if s.mask is None else replace(s, mask=pick(s.mask, self.index)) for s in self.mix]
        return mix, None if self.mask is None else pick(self.mask, self.index)

    @torch.no_grad()
    def __call__(self, frame: Frame) -> Frame:
        if self.painter.strength == 0:
            return frame
        job = next(Jobs[EncodedStyle](from_bytes(frame), *self._masks()).each(self.painter.encode))
        self.index += 1
        # The shot's colors change only as fast as its content does.
        renewed = (self.cursor + torch.arange(round(self.steadier.follow(frame) * SAMPLE_SIZE))) % SAMPLE_SIZE
        self.colors[:, renewed] = sample_colors(job.original)[:, renewed]
        self.cursor += len(renewed)
        # The model's grid and grain move with the camera, so that in a pan fresh paint matches carried paint.
        x, y = (round(float(distance) / self.painter.stroke_size) for distance in self.steadier.camera)
        fresh = self.painter.paint(replace(job, coverage=None), Scene(self.colors, (y, x)))
        if job.shares is not None and job.shares.shape[2:].numel() > 1:
            self.steadier.repaint_where_changed(to_bytes(job.shares.transpose(0, 1)))
        steady = self.steadier.blend(to_bytes(fresh))
        if job.coverage is None and self.painter.strength >= 1 and not self.painter.preserve_color:
            return steady
        return to_bytes(self.painter.finish(job, from_bytes(steady)))


def stylize_video(
    model: StyleTransformer,
    video: str | Path | Clip,
    style: StyleInput,
    output: str | Path,
    strength: float = STRENGTH.default,
    *,
    mask: Tensor | None = None,
    preserve_color: bool = False,
    stroke_size: float = STROKE_SIZE.default,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> None:
    """Repaint a clip into `output`, a frame at a time. Arguments are `stylize`'s; a mask may be one per frame."""
    painter = Painter(model, strength, preserve_color, stroke_size)
    clip = video if isinstance(video, Clip) else Clip(Path(video))
    frames, mix = clip.frame_count, encode_mix(model, style)
    for region in (mask, *(entry.mask for entry in mix)):
        if region is not None and len(region) not in (1, frames):
            raise RestyleError(f"The clip has {frames} frames and a mask batch has {len(region)}; give 1 or {frames}.")
    rewrite_clip(clip, Path(output), FramePainter(painter, mix, mask), overwrite, progress)
