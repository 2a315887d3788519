"""Handing freed memory back to the system once the nodes have gone quiet.

glibc keeps what a run has freed, in holes between the kernels that torch caches for each picture size. In a server that
sees many sizes, that passes 100 MB. Trimming straight away would slow the next of a series of runs.
"""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

IDLE_SECONDS = 1.0
_timer: threading.Timer | None = None


def _trim() -> None:
    # Other systems' allocators have no such call.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def busy() -> Iterator[None]:
    """Decorates a node's work."""
    global _timer
    if _timer:
        _timer.cancel()
    try:
        yield
    finally:
        _timer = threading.Timer(IDLE_SECONDS, _trim)
        _timer.daemon = True
        _timer.start()
