"""Keeps freed memory at hand while the nodes work, and gives it back to the system once they have gone quiet.

Left alone, glibc does the opposite. On the host's worker thread it unmaps each tile's memory, and faulting it in again
costs a quarter of a run. And it keeps over 100 MB in holes between the kernels that torch caches for each picture size.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

IDLE_SECONDS = 1.0
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
BUSY_PAD, DEFAULT_PAD = 128 << 20, 128 << 10
_timer: threading.Timer | None = None


def _set_padding(size: int) -> None:
    # Any setting stops glibc from adapting the two thresholds, so they go where it would soon have put them.
    for option, value in {M_TOP_PAD: size, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}.items():
        ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def busy() -> Iterator[None]:
    """Decorates a node's work."""
    global _timer
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    if _timer:
        _timer.cancel()
    _set_padding(BUSY_PAD)
    try:
        yield
    finally:
        _set_padding(DEFAULT_PAD)
        _timer = threading.Timer(IDLE_SECONDS, ctypes.CDLL(None).malloc_trim, [0])
        _timer.daemon = True
        _timer.start()
