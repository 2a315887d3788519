"""Keeps strokes on their objects from frame to frame.

The painting so far is moved along the optical flow by whole pixels, so it never blurs, together with the frame that
each of its pixels was painted from. Flow is measured against that carried frame, so errors do not add up. Wherever the
carried frame no longer matches the real one, fresh paint takes over.
"""

from typing import Any

import numpy as np

from ..extras import needs
from .video import Frame

with needs("opencv-python-headless"):
    import cv2

FLOW_SIDE = 480
FLOW_MINIMUM = 64
# In pixels: below these, flow is taken for noise.
LOCAL_MOTION, SUBPIXEL_MOTION = 0.8, 0.2
# In 8-bit levels after a blur that evens out sensor noise; edges get more, as they are only placed to the pixel.
TOLERANCE, EDGE_TOLERANCE, EVIDENCE = 6, 0.25, 1.0
# In pixels at the flow's size.
REPAINT_RADIUS, EVIDENCE_RADIUS = 3, 4
BORDER = 10
# Paint made beside a moving subject bears its halo, so it is painted over for some frames after the subject leaves.
COOLING = 0.75
WEAR_LIMIT = 0.5
CUT_SHARE = 0.45
LABEL_TOLERANCE = 16


class Steadier:
    """For each frame in turn, call `follow` and then `blend`."""

    def __init__(self) -> None:
        self.camera = np.zeros(2, np.int64)
        """How far the view has moved in this shot, as x and y"""
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(0)
        self._paint: Any = None
        self._labels: Any = None
        self._source: Any = None
        self._heat: Any = None
        self._wear: Any = None

    def follow(self, frame: Frame) -> float:
        """Carry the painting onto `frame`. Returns the share of the frame that is new: 1 at a cut."""
        height, width = frame.shape[:2]
        self._frame, self._size = frame, (width, height)
        scale = min(0.5, FLOW_SIDE / max(self._size))
        self._small = tuple(max(FLOW_MINIMUM, round(side * scale)) for side in self._size)
        if self._paint is not None:
            before = self.camera.copy()
            changed = self._carry(self._shrink(frame))
            if (share := float(changed.mean())) < CUT_SHARE:
                self._heat = np.maximum(self._heat * COOLING, cv2.dilate(changed, _square(REPAINT_RADIUS)))
                self._heat[self._heat < 0.2] = 0
                self._wear[self._heat == 1] = 0
                return min(1.0, share + float((abs(self.camera - before) / self._size).sum()))
        self._paint, self._remainder = None, np.zeros(2)
        self._heat, self._wear = np.zeros((2, *self._small[::-1]), np.float32)
        self.camera[:] = 0
        return 1.0

    def _shrink(self, image: Any) -> Any:
        return cv2.resize(image, self._small, interpolation=cv2.INTER_AREA)

    def _carry(self, seen: Any) -> Any:
        """Move everything along the flow, and return where it no longer fits, as 0 or 1 at the flow's size."""
        gray, earlier = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (seen, self._shrink(self._source)))
        ratio = np.divide(self._size, self._small).astype(np.float32)
        flow = self._flow.calc(gray, earlier, None) * ratio  # type: ignore[call-overload]
        overall = np.median(flow[::4, ::4], axis=(0, 1))
        pan = overall.round()
        self.camera += pan.astype(np.int64)
        self._remainder = np.where(abs(overall - pan) > SUBPIXEL_MOTION, overall - pan, 0)
        local = flow - overall
        # In a flat sky any flow fits the noise, so a part leaves the camera's motion only on evidence.
        gain = _misfit(gray, earlier, np.broadcast_to(overall / ratio, flow.shape)) - _misfit(
            gray, earlier, flow / ratio
        )
        moves = cv2.dilate((gain > EVIDENCE).astype(np.uint8), _square(EVIDENCE_RADIUS))[..., None]
        shift = local.round() * (abs(local) > LOCAL_MOTION) * moves + pan

        whole = cv2.resize(shift.astype(np.int16), self._size, interpolation=cv2.INTER_NEAREST)
        self._source, self._paint = (_moved(image, whole) for image in (self._source, self._paint))
        coarse = (shift / ratio).round().astype(np.int16)
        self._heat, self._wear = (_moved(image, coarse) for image in (self._heat, self._wear))
        if self._labels is not None:
            self._labels = _moved(self._labels, coarse)
        # Uneven shifts drop or repeat pixels, which in time ruins the strokes even where the photo still matches.
        steps = cv2.morphologyEx(shift, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        self._wear += cv2.blur(steps[..., 0] + steps[..., 1], (9, 9)) / ratio.mean()

        now, carried = (cv2.blur(image, (3, 3)) for image in (seen, self._shrink(self._source)))
        edges = cv2.morphologyEx(now, cv2.MORPH_GRADIENT, _square(1))
        excess = cv2.subtract(
            cv2.absdiff(now, carried), cv2.convertScaleAbs(edges, alpha=EDGE_TOLERANCE, beta=TOLERANCE)
        )
        changed = (excess[..., 0] | excess[..., 1] | excess[..., 2] > 0) | (self._wear > WEAR_LIMIT)
        for axis, step in enumerate(pan / ratio):
            # What has just come into view was painted without its surroundings.
            if step:
                depth = int(abs(step)) + BORDER
                self._heat.swapaxes(0, 1 - axis)[slice(-depth, None) if step > 0 else slice(depth)] = 1 / COOLING
        return changed.astype(np.float32)

    def repaint_where_changed(self, labels: Frame) -> None:
        """Also repaint wherever these maps, such as each style's region, differ from those of the carried paint."""
        labels = self._shrink(labels).reshape(*self._heat.shape, -1)
        if self._paint is None:
            self._labels = labels
        stale = abs(labels.astype(np.int16) - self._labels).max(2) > LABEL_TOLERANCE
        self._heat[stale] = 1
        self._labels = np.where(self._heat[..., None] == 1, labels, self._labels)

    def blend(self, fresh: Frame) -> Frame:
        """The steady painting, given this frame painted on its own."""
        if self._paint is None:
            self._paint, self._source = fresh, self._frame
            return fresh
        weight = cv2.resize(cv2.blur(self._heat, (REPAINT_RADIUS, REPAINT_RADIUS)), self._size)
        rest = 1 - weight
        self._paint = cv2.blendLinear(fresh, self._paint, weight, rest)
        self._source = cv2.blendLinear(self._frame, self._source, weight, rest)
        painting = self._paint
        if self._remainder.any():
            # The part of a pan that is less than a pixel goes into this frame only, and is never carried on.
            move = np.column_stack([np.eye(2), -self._remainder])
            painting = cv2.warpAffine(
                painting, move, self._size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
            )
        return painting


def _square(radius: int) -> Any:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _misfit(image: Any, earlier: Any, flow: Any) -> Any:
    """How badly `flow` explains each neighborhood of a gray image, in levels."""
    rows, columns = np.indices(image.shape, np.float32, sparse=True)
    places = columns + flow[..., 0], rows + flow[..., 1]
    moved = cv2.remap(earlier, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.blur(abs(cv2.blur(moved.astype(np.float32) - image, (3, 3))), (5, 5))


def _moved(image: Any, shift: Any) -> Any:
    """image[y + dy, x + dx] for a 16-bit field of (dx, dy)."""
    places = shift.copy()
    places[..., 0] += np.arange(shift.shape[1], dtype=np.int16)
    places[..., 1] += np.arange(shift.shape[0], dtype=np.int16)[:, None]
    return cv2.remap(image, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
