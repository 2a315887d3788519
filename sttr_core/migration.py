"""Bringing model files of older format versions up to the current one, with their look unchanged."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

NO_INK = -20.0


def light_from_version_1(config: dict[str, Any], weights: dict[str, Tensor]) -> None:
    """Version 1 read only the recolored photo, had no texture or ink, and applied 0.75 of what it had learned."""
    config["most_cover"] = applied = 0.75
    for name in ("to_pixels.weight", "to_pixels.bias", "to_wash.weight", "to_wash.bias"):
        weights[name] = weights[name].float()
        weights[name][: 3 if "wash" in name else None] *= applied
    weights["down.0.weight"] = F.pad(weights["down.0.weight"], (0, 0, 0, 0, 0, 4))
    weights["to_wash.weight"] = F.pad(weights["to_wash.weight"], (0, 0, 0, 0, 0, 0, 0, 2))
    weights["to_wash.bias"] = torch.cat([weights["to_wash.bias"], torch.tensor([0.0, NO_INK])])
