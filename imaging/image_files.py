"""Picture files as upright sRGB Pillow images. Free of torch, so that the command refuses a bad file at once."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageCms, ImageOps, UnidentifiedImageError

from ..errors import RestyleError
from ..settings import MAX_PIXELS, check_size
from .output import atomic_path

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
SLOW_TO_DECODE = 50_000_000
# Listed, since some of Pillow's other formats start outside programs.
READ_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
_TIFF = {"format": "TIFF"}
WRITE_OPTIONS: dict[str, dict[str, Any]] = {
    # Brushwork has few repeats to find: run-length coding is as small as the default and several times faster.
    ".png": {"format": "PNG", "compress_type": 3},
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": {"format": "WEBP", "quality": 95, "method": 2},
    ".tif": _TIFF,
    ".tiff": _TIFF,
}
PICTURE_SUFFIXES = frozenset(
    {*WRITE_OPTIONS, ".jfif", ".jpe", ".bmp", ".gif", ".avif", ".ppm", ".pgm", ".jp2"}
    # Not readable, but pictures all the same: a folder run should report them, not pass them over.
    | {".heic", ".heif", ".jxl", ".psd", ".svg", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf"}
)

# Our own limit is the one that counts; Pillow's warning starts below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """The picture's header. Whatever goes wrong inside the block is reported under the file's name."""
    try:
        Image.init()
        with Image.open(path, formats=[name for name in READ_FORMATS if name in Image.OPEN]) as image:
            check_size(*image.size, str(path))
            if image.format in ("GIF", "WEBP", "PNG") and getattr(image, "is_animated", False):
                raise RestyleError(f"{path} is animated; save one frame of it, or restyle it as a video.")
            yield image
    except RestyleError:
        raise
    except Image.DecompressionBombError as error:
        raise RestyleError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down.") from error
    except UnidentifiedImageError as error:
        kind = f"{path.suffix[1:].upper()} file".strip() if path.stat().st_size else "empty file"
        raise RestyleError(f"Cannot read {path}: this {kind} is no picture we can open; save it as PNG.") from error
    except (OSError, SyntaxError, ValueError, ImageCms.PyCMSError) as error:
        raise RestyleError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _transform_to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for the many profiles that are sRGB under another name, whose pixels should stay exactly as they are."""
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    mode = {"GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space.strip(), "RGB")
    transform = ImageCms.buildTransform(source, SRGB, mode, "RGB")
    chart = np.indices((6, 6, 6)).reshape(3, 1, -1).transpose(1, 2, 0) * 51
    if mode == "RGB" and abs(np.asarray(transform.apply(Image.fromarray(chart.astype(np.uint8)))) - chart).max() <= 1:
        return None
    return transform


def _to_srgb(image: Image.Image) -> Image.Image:
    """RGB or RGBA."""
    profile = image.info.get("icc_profile")
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode == "F" or image.mode.startswith("I"):
        # `convert` would clip these at 255 instead of scaling them.
        levels = np.asarray(image) * (255 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if profile and (transform := _transform_to_srgb(profile)):
        image = transform.apply(image.convert(transform.input_mode))
    image = image.convert("RGB")
    if alpha is not None and alpha.getextrema() != (255, 255):
        image.putalpha(alpha)
    return image


def _check_whole(path: Path) -> None:
    """Finds a cut-off PNG or JPEG in a fraction of the time that decoding it would take."""
    with _opened(path) as image:
        if image.draft(None, (1, 1)):
            image.load()
        else:
            image.verify()


def read_image(path: str | Path) -> Image.Image:
    """RGB, or RGBA if any of it is transparent."""
    with _opened(Path(path)) as image:
        if image.width * image.height > SLOW_TO_DECODE:
            _check_whole(Path(path))
        ImageOps.exif_transpose(image, in_place=True)
        return _to_srgb(image)


def read_mask_image(path: str | Path) -> Image.Image:
    """Gray: white means restyle; black or transparent means keep."""
    gray, alpha = read_image(path).convert("LA").split()
    mask = ImageChops.multiply(gray, alpha)
    if not mask.getbbox():
        raise RestyleError(f"The mask {path} is all black or transparent; paint the part to restyle white.")
    return mask


def write_options(path: Path, transparent: bool = False) -> dict[str, Any]:
    """How to save to `path`, or an error if that cannot work."""
    options = WRITE_OPTIONS.get(path.suffix.lower())
    if options is None:
        raise RestyleError(f"Cannot write {path}: end the name with one of {', '.join(WRITE_OPTIONS)}.")
    if transparent and options is _JPEG:
        raise RestyleError(f"Cannot write {path}: JPEG cannot hold the picture's transparency; use .png or .webp.")
    return options


def write_image(path: Path, image: Image.Image, overwrite: bool) -> None:
    options = write_options(path, image.mode == "RGBA")
    with atomic_path(path, overwrite) as partial:
        try:
            image.save(partial, icc_profile=SRGB.tobytes(), **options)
        except ValueError as error:
            raise RestyleError(f"Cannot write {path}: {error}; use .png.") from error


def visible_files(folder: Path) -> list[Path]:
    """The files in `folder` and below, in a fixed order, apart from hidden ones."""
    if not folder.is_dir():
        raise RestyleError(f"{folder} is not a folder.")
    shown = (path for path in folder.rglob("*") if not any(p.startswith(".") for p in path.relative_to(folder).parts))
    return sorted(path for path in shown if not path.is_dir())


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def find_files(folder: Path) -> list[Path]:
    """The pictures among `visible_files`; at least one."""
    paths = list(filter(is_picture, visible_files(folder)))
    if not paths:
        raise RestyleError(f"{folder} holds no pictures.")
    return paths
