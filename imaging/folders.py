"""Restyling a folder: which file goes where, and keeping the model busy while files are read and written."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from ..errors import RestyleError
from .files import from_bytes, to_bytes
from .image_files import WRITE_OPTIONS, find_files, read_image, write_image


class Task(NamedTuple):
    source: Path
    target: Path


def plan_folder(folder: Path, output: Path, protected: Collection[Path] = ()) -> list[Task]:
    """Each picture keeps its name and subfolder, with `.png` added where we cannot write its format."""
    if output.resolve() == folder.resolve() or output.is_file():
        raise RestyleError(f"{output} cannot take the results of {folder}; name another folder.")
    # Results inside the folder are not inputs to the next run.
    inside = output.resolve().is_relative_to(folder.resolve())
    sources = [p for p in find_files(folder) if not (inside and p.parent.resolve().is_relative_to(output.resolve()))]
    if not sources:
        raise RestyleError(f"{folder} holds no pictures outside {output}.")
    inputs = {path.resolve() for path in (*sources, *protected)}
    tasks, taken = [], set()
    for source in sorted(sources, key=lambda path: path.suffix.lower() not in WRITE_OPTIONS):
        target = output / source.relative_to(folder)
        if source.suffix.lower() not in WRITE_OPTIONS:
            target = target.with_name(f"{target.name}.png")
        # Many disks take a.jpg and A.JPG for one file.
        while str(target).casefold() in taken:
            target = target.with_stem(f"{target.stem}_")
        if target.resolve() in inputs:
            raise RestyleError(f"The result of {source} would replace the input {target}; name another folder.")
        taken.add(str(target).casefold())
        tasks.append(Task(source, target))
    return tasks


def _failure(work: Callable[[], object]) -> RestyleError | None:
    try:
        work()
    except RestyleError as error:
        return error
    return None


def run_tasks(
    tasks: Sequence[Task], paint: Callable[[Tensor], Tensor], overwrite: bool = False
) -> Iterator[RestyleError | None]:
    """Paint each task, yielding None for a success and the error for a failure. One bad file stops no other."""
    with ThreadPoolExecutor(2) as pool:
        reads = deque(pool.submit(read_image, task.source) for task in tasks[:1])
        writes: deque[Future[None]] = deque()

        def process(task: Task, read: Future[Image.Image]) -> None:
            picture = from_bytes(read.result())
            try:
                image = Image.fromarray(to_bytes(paint(picture)))
            except RestyleError as error:
                raise RestyleError(f"{task.source}: {error}") from error
            writes.append(pool.submit(write_image, task.target, image, overwrite))

        for index, task in enumerate(tasks):
            reads.extend(pool.submit(read_image, following.source) for following in tasks[index + 1 : index + 2])
            if error := _failure(partial(process, task, reads.popleft())):
                yield error
            while len(writes) > 1:
                yield _failure(writes.popleft().result)
        for write in writes:
            yield _failure(write.result)


def stylize_folder(
    folder: str | Path, output: str | Path, paint: Callable[[Tensor], Tensor], *, overwrite: bool = False
) -> list[RestyleError]:
    """Write `paint` of every picture in `folder` that has no result yet. Returns the failures."""
    tasks = [task for task in plan_folder(Path(folder), Path(output)) if overwrite or not task.target.exists()]
    return [error for error in run_tasks(tasks, paint, overwrite) if error]
