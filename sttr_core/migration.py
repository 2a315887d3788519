"""Bringing model files of older format versions up to the current one, with their look unchanged."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .light import MARK_GAIN, WASH_GAIN

NO_INK = -20.0


def light_from_version_1(config: dict[str, Any], weights: dict[str, Tensor]) -> None:
    """Version 1 read only the recolored photo, had no texture or ink, and applied 0.75 of what it had learned."""
    config["most_cover"] = applied = 0.75
    for part in ("weight", "bias"):
        weights[f"to_pixels.{part}"] = weights[f"to_pixels.{part}"].float() * (applied / MARK_GAIN)
        weights[f"to_wash.{part}"] = weights[f"to_wash.{part}"].float()
        weights[f"to_wash.{part}"][:3] *= applied / WASH_GAIN
    weights["down.0.weight"] = F.pad(weights["down.0.weight"], (0, 0, 0, 0, 0, 4))
    weights["to_wash.weight"] = F.pad(weights["to_wash.weight"], (0, 0, 0, 0, 0, 0, 0, 2))
    weights["to_wash.bias"] = torch.cat([weights["to_wash.bias"], torch.tensor([0.0, NO_INK])])
