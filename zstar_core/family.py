"""The Stable Diffusion families that Z* supports, and how their layers are chosen."""

import re
from dataclasses import dataclass
from typing import Literal

from ..errors import RestyleError

FamilyName = Literal["SD1.5", "SD2", "SDXL"]


def unsupported(what: str) -> RestyleError:
    return RestyleError(f"Z* does not support {what}; use an SD1.5, SD2 or SDXL checkpoint.")


@dataclass(frozen=True)
class Family:
    name: FamilyName
    layer_count: int
    """Self-attention layers in the UNet; distilled models have fewer"""

    def __str__(self) -> str:
        return f"{self.name} ({self.layer_count} layers)"

    def native_size(self, predicts_v: bool) -> int:
        if self.name == "SD2" and predicts_v:
            return 768
        return 1024 if self.name == "SDXL" else 512

    def layers(self, text: str) -> tuple[int, ...]:
        """Read `auto`, or a list such as `4,10-15`."""
        if text.strip().lower() == "auto":
            return tuple(range(self.layer_count))[-12 if self.name == "SDXL" else -6 :]
        chosen: set[int] = set()
        for part in text.split(","):
            match = re.fullmatch(r"\s*(\d{1,4})\s*(?:[-\u2013]\s*(\d{1,4})\s*)?", part)
            span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
            if not span or span[-1] >= self.layer_count:
                raise RestyleError(
                    f"layers is {text!r}; for {self.name} use auto, or numbers and ranges "
                    f"from 0 to {self.layer_count - 1}, such as 4,10-15."
                )
            chosen.update(span)
        return tuple(sorted(chosen))
