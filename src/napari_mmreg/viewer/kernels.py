"""Compiling the kernels before they are needed.

Another process does it and leaves them in numba's cache. On a thread, the compiler would hold the interpreter and
numba's lock, which napari needs too, and could not be cancelled.
"""

import atexit
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache

from napari_mmreg.parallel import Progress, check_cancelled

_PROGRAM = "from napari_mmreg import overlays, registration; overlays.warm_up(); registration.warm_up()"


@cache
def start_compiling() -> subprocess.Popen[bytes]:
    """If it fails, kernels compile on first use."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, "-P", "-c", _PROGRAM], stdin=quiet, stdout=quiet, stderr=quiet)
    atexit.register(process.kill)
    return process


def wait_until_compiled(report: Callable[[Progress], None]) -> None:
    while start_compiling().poll() is None:
        report(Progress("preparing the engine, which takes up to a minute the first time", 0))
        time.sleep(0.05)
        check_cancelled()
