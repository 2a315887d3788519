"""The options and their defaults, read by the cores, the nodes and the command. Free of torch, for a quick `--help`."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from .errors import RestyleError

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Range(Generic[Number]):
    """A numeric option: its default, its bounds and what it does."""

    name: str
    default: Number
    low: Number
    high: Number
    help: str

    def check(self, value: Number) -> Number:
        if not self.low <= value <= self.high:
            raise RestyleError(f"{self.name} is {value:g}; use a value from {self.low:g} to {self.high:g}.")
        return value


MAX_PIXELS = 150_000_000
VIDEO_SUFFIXES = {
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".mpg",
    ".mpeg",
    ".ts",
    ".mts",
    ".wmv",
    ".flv",
    ".3gp",
}


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise RestyleError(
            f"{name} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down."
        )


STRENGTH = Range("strength", 1.0, 0.0, 1.5, "0 returns the picture unchanged, 1 is the full style, 1.5 exaggerates it.")
WEIGHT = Range("weight", 1.0, 0.0, 1000.0, "This style's share relative to the others. 0 leaves it out.")
STROKE_SIZE = Range(
    "stroke_size", 1.0, 0.5, 16.0, "Enlarges the strokes. A photo 4 times as wide as its preview looks the same at 4."
)
PRESERVE_COLOR_HELP = "Keep the photo's own colors and take only the brushwork."

STYLE_BOOST = Range("style_boost", 1.2, 0.0, 3.0, "The paper's λ: how strongly attention favors the style.")
STEPS = Range("steps", 25, 2, 200, "DDIM steps. A new pair costs three UNet passes for each.")
DENOISE = Range("denoise", 0.8, 0.05, 1.0, "How far toward noise the pictures are inverted. More allows more change.")
WORKING_SIZE = Range("working_size", 0, 0, 4096, "Paint at an area of this size squared. 0 is the model's native size.")
DETAIL = Range("detail", 0.5, 0.0, 1.0, "How much of the fine detail lost to scaling and the VAE is put back.")
START_PERCENT = Range("start_percent", 0.0, 0.0, 1.0, "When the style starts, from pure noise (0) to clean (1).")
END_PERCENT = Range("end_percent", 1.0, 0.0, 1.0, "When the style stops, from pure noise (0) to clean (1).")
ZSTAR_RANGES = (STYLE_BOOST, STEPS, DENOISE, WORKING_SIZE, START_PERCENT, END_PERCENT, DETAIL)
LAYERS = "auto"
LAYERS_HELP = "Self-attention layers that take the style, in running order: auto, or a list such as 4,10-15."
Mode = Literal["reweight", "replace"]
MODES: tuple[Mode, ...] = ("reweight", "replace")
MODE = MODES[0]
MODE_HELP = "reweight lets the photo attend to the style and itself; replace, to the style alone."
MATCH_PALETTE_HELP = "Start from the style's overall colors, for more of its palette."


@dataclass(frozen=True)
class ZStarSettings:
    """Z*'s controls, apart from strength and mask."""

    style_boost: float = STYLE_BOOST.default
    steps: int = STEPS.default
    denoise: float = DENOISE.default
    layers: str = LAYERS
    working_size: int = WORKING_SIZE.default
    mode: Mode = MODE
    start_percent: float = START_PERCENT.default
    end_percent: float = END_PERCENT.default
    detail: float = DETAIL.default
    match_palette: bool = False
    preserve_color: bool = False

    def __post_init__(self) -> None:
        for option in ZSTAR_RANGES:
            option.check(getattr(self, option.name))
        if 0 < self.working_size < 64:
            raise RestyleError(f"working_size is {self.working_size}; use 0, or 64 or more.")
        if self.mode not in MODES:
            raise RestyleError(f"mode is {self.mode!r}; use {' or '.join(MODES)}.")


Distance = Literal["l2", "mse"]
DISTANCES: tuple[Distance, ...] = ("l2", "mse")
DISTANCE_HELP = (
    "l2 is the Euclidean distance that the papers' equations state; mse, the mean of squares that code often uses."
)
TableFormat = Literal["text", "json", "csv"]
TABLE_FORMATS: tuple[TableFormat, ...] = ("text", "json", "csv")

Architecture = Literal["light", "paper"]
Loss = Literal["resnet", "vgg"]


@dataclass(frozen=True)
class Recipe:
    """Everything that decides what a training run learns."""

    architecture: Architecture
    loss: Loss
    style_weight: float
    steps: int
    batch_size: int
    crop: int
    learning_rate: float
    encoder_layers: int
    decoder_layers: int
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("style_weight", "steps", "batch_size", "learning_rate", "encoder_layers", "decoder_layers"):
            if not 0 < getattr(self, name) < float("inf"):
                raise RestyleError(f"{name} is {getattr(self, name)}; use a value above 0.")
        if self.crop < 64 or self.crop % 32:
            raise RestyleError(f"crop is {self.crop}; use a multiple of 32, from 64 up.")
        if self.seed < 0:
            raise RestyleError(f"seed is {self.seed}; use 0 or more.")


STYLE_WEIGHTS: dict[Loss, float] = {"resnet": 3.0, "vgg": 10.0}
RECIPES: dict[Architecture, Recipe] = {
    "light": Recipe(
        "light",
        "resnet",
        STYLE_WEIGHTS["resnet"],
        steps=7_000,
        batch_size=2,
        crop=160,
        learning_rate=2e-3,
        encoder_layers=2,
        decoder_layers=1,
    ),
    "paper": Recipe(
        "paper",
        "vgg",
        STYLE_WEIGHTS["vgg"],
        steps=480_000,
        batch_size=1,
        crop=512,
        learning_rate=1e-5,
        encoder_layers=6,
        decoder_layers=6,
    ),
}
CHECKPOINT_EVERY = 500

TUNE_STEPS = Range("steps", 600, 1, 100_000, "Updates. The default takes two to three minutes on a CPU.")
TUNE_DOWNLOAD = "The first run downloads ResNet-50 (100 MB) from Hugging Face as its loss network."
