"""Restyle a picture or a folder with Z*, inside a Stable Diffusion checkpoint."""

from argparse import ArgumentParser, Namespace

from ..errors import RestyleError
from ..settings import STRENGTH, VIDEO_SUFFIXES
from . import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_painting(parser, "a picture or a folder of pictures", "the file or folder to write")
    options.add_zstar(parser, required=True)


def run(args: Namespace) -> None:
    STRENGTH.check(args.strength)
    options.zstar_settings(args)
    if args.content.suffix.lower() in VIDEO_SUFFIXES and not args.content.is_dir():
        raise RestyleError(f"{args.content} is a video; give Z* a folder of its frames, or use `restyle sttr`.")
    from .painting import paint_folder, paint_picture

    (paint_folder if args.content.is_dir() else paint_picture)(args)
