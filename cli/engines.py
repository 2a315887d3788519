"""The two engines behind one call, set up from a command's arguments."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from .. import sttr_core, zstar_core
from ..devices import choose_device
from ..errors import RestyleError
from ..imaging.files import read_mask, read_picture
from ..imaging.jobs import Progress, Style, as_mix, no_progress
from ..sttr_core.inference import encode_mix
from .options import zstar_settings


class Inputs:
    """The styles and the mask. Read before any model is loaded, so that a bad file is reported at once."""

    def __init__(self, args: Namespace) -> None:
        count = len(args.style)
        weights, masks = args.weights or [1.0] * count, args.style_masks or ["-"] * count
        for option, values in (("--weights", weights), ("--style-masks", masks)):
            if len(values) != count:
                raise RestyleError(f"{option} has {len(values)} values for {count} styles; give one for each.")
        self.mix: list[Style[Any]] = as_mix(
            [
                Style(read_picture(path), weight, None if mask == "-" else read_mask(mask))
                for path, weight, mask in zip(args.style, weights, masks, strict=True)
            ]
        )
        self.mask = read_mask(args.mask) if args.mask else None
        self.paths = [Path(path) for path in (*args.style, *masks, args.mask) if path not in (None, "-")]


class Engine(Protocol):
    """Encodes its styles once, however often it is called."""

    def __init__(self, args: Namespace, inputs: Inputs) -> None: ...

    def __call__(self, content: Tensor, args: Namespace, progress: Progress = no_progress) -> Tensor: ...


class STTR:
    def __init__(self, args: Namespace, inputs: Inputs) -> None:
        self.model = sttr_core.load_model(args.model, device=choose_device(args.device))
        self.mix, self.mask = encode_mix(self.model, inputs.mix), inputs.mask

    def options(self, args: Namespace) -> dict[str, Any]:
        return {
            "mask": self.mask,
            **{name: getattr(args, name) for name in ("strength", "preserve_color", "stroke_size")},
        }

    def __call__(self, content: Tensor, args: Namespace, progress: Progress = no_progress) -> Tensor:
        return sttr_core.stylize(self.model, content, self.mix, progress=progress, **self.options(args))


class ZStar:
    def __init__(self, args: Namespace, inputs: Inputs) -> None:
        self.inputs, self.memory = inputs, zstar_core.Memory()
        self.model = zstar_core.load_model(
            args.checkpoint,
            prompt=args.prompt,
            device=choose_device(args.device),
            dtype=args.dtype and getattr(torch, args.dtype),
            prediction_type=args.prediction_type,
            config=args.config,
        )
        self.model.family.layers(args.layers)

    def plan(self, cells: Sequence[Namespace]) -> list[int]:
        """An order for a sweep's cells in which each inversion and recording is made once."""
        self.memory.layers = {layer for cell in cells for layer in self.model.family.layers(cell.layers)}
        return sorted(range(len(cells)), key=lambda i: (cells[i].steps, cells[i].denoise, cells[i].working_size))

    def __call__(self, content: Tensor, args: Namespace, progress: Progress = no_progress) -> Tensor:
        return zstar_core.stylize(
            self.model,
            content,
            self.inputs.mix,
            args.strength,
            mask=self.inputs.mask,
            settings=zstar_settings(args),
            memory=self.memory,
            progress=progress,
        )
