"""Model files: our safetensors format, and the checkpoint that the paper's authors published."""

import argparse
import dataclasses
import json
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import RestyleError
from ..imaging.output import atomic_path
from .base import StyleTransformer
from .light import LightConfig, LightSTTR
from .migration import light_from_version_1
from .paper import PaperConfig, PaperSTTR

BUILT_IN = Path(__file__).parent / "weights" / "restyle-light.safetensors"
FORMAT = "comfy-restyle-sttr"
FORMAT_VERSION = 2
NOT_STTR = "it holds another kind of model; choose a file from `restyle train` or the STTR authors' checkpoint"
DAMAGED = "it is truncated, damaged or not a model file; download or copy it again"


def build_model(architecture: str, **config: Any) -> StyleTransformer:
    if architecture == LightSTTR.architecture:
        return LightSTTR(LightConfig(**config))
    if architecture == PaperSTTR.architecture:
        return PaperSTTR(PaperConfig(**config))
    raise RestyleError(f"its architecture {architecture!r} is unknown; update ComfyUI-Restyle")


def _read_ours(path: Path) -> tuple[str, dict[str, Any], dict[str, Tensor], dict[str, Any]]:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise RestyleError(NOT_STTR)
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise RestyleError(f"its format version {version} is newer than {FORMAT_VERSION}; update ComfyUI-Restyle")
        weights = {name: file.get_tensor(name) for name in list(file.keys())}
    architecture, config = metadata["architecture"], json.loads(metadata["config"])
    if version == 1 and architecture == LightSTTR.architecture:
        light_from_version_1(config, weights)
    return architecture, config, weights, json.loads(metadata["training"])


def _read_authors(path: Path) -> tuple[str, dict[str, Any], dict[str, Tensor], dict[str, Any]]:
    try:
        # Their trainer stores its options beside the weights; no other class is let in.
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise RestyleError("it is not a model file, or holds objects that are unsafe to load") from error
    weights = stored.get("model", stored) if isinstance(stored, dict) else None
    if not isinstance(weights, dict) or "input_proj_c.weight" not in weights:
        raise RestyleError(NOT_STTR)
    config = {
        f"{part}_layers": sum(
            bool(re.fullmatch(rf"transformer\.{part}\.layers\.\d+\.linear1\.bias", n)) for n in weights
        )
        for part in ("encoder", "decoder")
    }
    return PaperSTTR.architecture, config, weights, {}


def _read(path: Path) -> StyleTransformer:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    architecture, config, weights, training = (_read_ours if is_safetensors else _read_authors)(path)
    if config["encoder_layers"] + config["decoder_layers"] > len(weights):
        raise RestyleError(DAMAGED)
    # On the meta device nothing is initialized, so the caller's random state stays as it is.
    with torch.device("meta"):
        model = build_model(architecture, **config)
    expected = model.state_dict()
    shapes = ({(name, value.shape) for name, value in state.items()} for state in (expected, weights))
    if misfits := sorted(set.symmetric_difference(*shapes)):
        raise RestyleError(f"its weights do not fit the {architecture} architecture, starting with {misfits[0][0]}")
    for name, like in expected.items():
        # One at a time, so that the model is never held twice; copied if mapped, so that its file may be replaced.
        layout = torch.channels_last if like.ndim == 4 else torch.contiguous_format
        weights[name] = weights[name].to(like.dtype, copy=is_safetensors, memory_format=layout)
    model.load_state_dict(weights, assign=True)
    model.training_record = training
    return model


def load_model(
    path: str | Path | None = None,
    *,
    device: str | torch.device = "cpu",
    dtype: torch.dtype | None = None,
    trainable: bool = False,
) -> StyleTransformer:
    """Load a model of either architecture; without a path, the built-in one.

    `dtype` defaults to fp16 on CUDA and fp32 elsewhere. Unless `trainable`, the model is frozen and folded for speed.
    """
    path = BUILT_IN if path is None else Path(path)
    try:
        model = _read(path)
    except RestyleError as error:
        raise RestyleError(f"Cannot load {path}: {error}.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise RestyleError(f"Cannot load {path}: {error.strerror}.") from error
    except (SafetensorError, OSError, RuntimeError, EOFError, LookupError, TypeError, ValueError) as error:
        raise RestyleError(f"Cannot load {path}: {DAMAGED}.") from error
    if not trainable:
        model.fold()
        model.requires_grad_(False)
    dtype = dtype or (torch.float16 if torch.device(device).type == "cuda" else torch.float32)
    return model.to(device, dtype).eval()


def save_model(model: StyleTransformer, path: str | Path, *, overwrite: bool = False) -> None:
    """Write a model that has not been folded. The light architecture is stored in fp16, to stay small."""
    weights: Mapping[str, Tensor] = model.state_dict()
    with torch.device("meta"):
        if weights.keys() != type(model)(model.config).state_dict().keys():
            raise RestyleError(f"Cannot write {path}: this model was folded for speed; load it with trainable=True.")
    dtype = torch.float16 if isinstance(model, LightSTTR) else torch.float32
    stored = {name: (x.to(dtype) if x.is_floating_point() else x).cpu().contiguous() for name, x in weights.items()}
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "architecture": model.architecture,
        "config": json.dumps(dataclasses.asdict(model.config)),
        "training": json.dumps(dict(model.training_record)),
    }
    with atomic_path(Path(path), overwrite) as partial:
        partial.write_bytes(save(stored, metadata))
