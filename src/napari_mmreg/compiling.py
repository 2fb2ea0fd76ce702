"""Compiling with numba's cache, so that it neither goes stale nor needs a folder to write in."""

import atexit
import gc
import hashlib
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler import Compiler
from numba.extending import is_jitted, register_jitable

_inlined: list[Callable[..., Any]] = []


@cache
def _fingerprint(name: str) -> str:
    """Of what a module's kernels are built from: its text, and the numbers and compiled functions that it imports."""
    module = sys.modules[name]
    parts = [sys.modules["napari_mmreg"].__version__, Path(str(module.__file__)).read_bytes()]
    for value in list(vars(module).values()):
        compiles = type(value).__module__.startswith("numba.") or any(value is other for other in _inlined)
        if isinstance(value, int | float):
            parts.append(repr(value))
        elif compiles and value.__module__.startswith(__package__):
            parts.append(_fingerprint(value.__module__) if value.__module__ != name else "")
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


class _Uninterrupted(Compiler):
    """The compiler makes so many objects that searching them for garbage would take a sixth of its time."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _Inlining(Compiler):
    """Sets its flags late, as numba compiles `min`, `int` and the like anew for each set that a caller began with."""

    def define_pipelines(self) -> Any:
        self.state.flags.forceinline = self.state.flags.no_cpython_wrapper = True
        return super().define_pipelines()


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` with a cache.

    numba notices changes only in a kernel's own file, and its cache outlives an upgrade. It names the cache after the
    function, so a fingerprint goes into that name.
    """
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
    try:
        return numba.njit(function, cache=True, pipeline_class=_Uninterrupted, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(function, pipeline_class=_Uninterrupted, **options)


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    """Let kernels call a function. Unlike `numba.njit`, this builds no entry for Python, which doubles the cost."""
    _inlined.append(function)
    return register_jitable(no_cpython_wrapper=False, pipeline_class=_Inlining, **options)(function)


def awaits_compiling(name: str) -> bool:
    """Whether there is a cache, and it holds none of the kernels of the module of that name."""
    folder = next(value.stats.cache_path for value in vars(import_module(name)).values() if is_jitted(value))
    return folder is not None and not any(Path(folder).glob(f"*_{_fingerprint(name)}-*.nbi"))


def in_background(program: str) -> subprocess.Popen[bytes]:
    """Run Python code that leaves kernels in the cache, in a process that ends with this one at the latest."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, "-P", "-c", program], stdin=quiet, stdout=quiet, stderr=quiet)
    atexit.register(process.kill)
    return process
