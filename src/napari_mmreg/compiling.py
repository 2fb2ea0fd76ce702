"""Compiling with numba's cache, so that it neither goes stale nor needs a folder to write in."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba


@cache
def _fingerprint(name: str) -> str:
    """Of what a module's kernels are built from: its text, and the numbers and compiled functions that it imports."""
    module = sys.modules[name]
    parts = [sys.modules["napari_mmreg"].__version__, Path(str(module.__file__)).read_bytes()]
    for value in list(vars(module).values()):
        if isinstance(value, int | float):
            parts.append(repr(value))
        elif type(value).__module__.startswith("numba.") and value.__module__.startswith(__package__):
            parts.append(_fingerprint(value.__module__) if value.__module__ != name else "")
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` with a cache.

    numba notices changes only in a kernel's own file, and its cache outlives an upgrade. It names the cache after the
    function, so a fingerprint goes into that name.
    """
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(function, **options)
