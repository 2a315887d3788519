"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import RestyleError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a missing import inside the block into the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        root = Path(__file__).parent
        source = root if (root / "pyproject.toml").exists() else "comfy-restyle"
        raise RestyleError(f'This needs {error.name}; install it with: pip install "{source}[{extra}]"') from error
