"""Compiling the kernels before they are needed.

Another process does it and leaves them in numba's cache. On a thread, the compiler would hold the interpreter and
numba's lock, which napari needs too, and could not be cancelled.
"""

import subprocess
import time
from collections.abc import Callable
from functools import cache
from types import ModuleType

from napari_mmreg import registration
from napari_mmreg.compiling import in_background
from napari_mmreg.parallel import Progress, check_cancelled
from napari_mmreg.workflows.first_run import share_compiling

_PROGRAM = "from napari_mmreg import overlays; overlays.warm_up(); import {0}; {0}.warm_up()"


@cache
def _process(module: ModuleType) -> subprocess.Popen[bytes]:
    share_compiling()
    return in_background(_PROGRAM.format(module.__name__))


def start_compiling(module: ModuleType = registration) -> subprocess.Popen[bytes]:
    """Run the module's `warm_up`, once. If that fails, kernels compile on first use."""
    return _process(module)


def wait_until_compiled(report: Callable[[Progress], None], module: ModuleType = registration) -> None:
    while start_compiling(module).poll() is None:
        report(Progress("preparing the engine, which takes up to a minute the first time", 0))
        time.sleep(0.05)
        check_cancelled()
