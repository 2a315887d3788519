"""Running an engine over a picture, a folder or a clip."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from ..errors import RestyleError
from ..imaging.files import PICTURE_SUFFIXES, read_picture, write_options, write_picture
from ..imaging.folders import plan_folder, run_tasks
from ..imaging.jobs import Progress
from ..imaging.output import check_free
from .engines import STTR, Engine, Inputs

QUIET_SECONDS = 2


@contextmanager
def progress_bar(unit: str) -> Iterator[Progress]:
    with tqdm(unit=unit, delay=QUIET_SECONDS, leave=False) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield progress


def check_output(output: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise RestyleError(f"{output} is one of the inputs; choose another name for the result.")
    check_free(output, overwrite)


def paint_picture(kind: type[Engine], args: Namespace) -> None:
    content, inputs = read_picture(args.content), Inputs(args)
    check_output(args.output, [args.content, *inputs.paths], args.overwrite)
    write_options(args.output, transparent=content.shape[1] == 4)
    engine = kind(args, inputs)
    with progress_bar("step") as progress:
        write_picture(args.output, engine(content, args, progress), overwrite=args.overwrite)
    print(args.output)


def paint_folder(kind: type[Engine], args: Namespace) -> None:
    inputs = Inputs(args)
    # Under torchrun or accelerate launch, each process takes its share.
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    tasks = plan_folder(args.content, args.output, inputs.paths)[rank::processes]
    todo = [task for task in tasks if args.overwrite or not task.target.exists()]
    if len(todo) < len(tasks):
        print(f"Skipping {len(tasks) - len(todo)} finished pictures; --overwrite paints them again.", file=sys.stderr)
    others = [p for p in args.content.rglob("[!.]*") if p.is_file() and p.suffix.lower() not in PICTURE_SUFFIXES]
    if others and rank == 0:
        print(f"Ignoring {len(others)} files that are not pictures, such as {others[0]}.", file=sys.stderr)
    failures = 0
    if todo:
        engine = kind(args, inputs)
        outcomes = run_tasks(todo, lambda picture: engine(picture, args), args.overwrite)
        for error in tqdm(outcomes, total=len(todo), unit="picture", delay=QUIET_SECONDS):
            if error:
                failures += 1
                tqdm.write(f"restyle: {error}", file=sys.stderr)
    if failures:
        raise RestyleError(f"{failures} of {len(todo)} pictures failed; the others are in {args.output}.")
    print(args.output)


def paint_clip(args: Namespace) -> None:
    from ..sttr_core.clips import stylize_video

    inputs = Inputs(args)
    check_output(args.output, [args.content, *inputs.paths], args.overwrite)
    engine = STTR(args, inputs)
    with progress_bar("frame") as progress:
        options = {"overwrite": args.overwrite, "progress": progress, **engine.options(args)}
        stylize_video(engine.model, args.content, engine.mix, args.output, **options)
    print(args.output)
