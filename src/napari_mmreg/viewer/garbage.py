"""Keeping Python's garbage collections short.

A full one stops every thread, for 0.3 s among napari's objects. Loading kernels sets one off, and napari asks for one
whenever a layer is removed.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_blocks, _lock = 0, threading.Lock()


@contextmanager
def old_objects_spared() -> Iterator[None]:
    """Collections pass over all that is older than this block or, where several overlap, than the first of them."""
    global _blocks
    with _lock:
        _blocks += 1
        if _blocks == 1:
            gc.freeze()
    try:
        yield
    finally:
        with _lock:
            _blocks -= 1
            if _blocks == 0:
                gc.unfreeze()
