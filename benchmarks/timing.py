"""Timing one feature, with its peak memory, as one line of a table."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psutil

HEADER = f"  {'':38}{'first s':>9}{'best s':>9}{'CPU s':>9}{'peak MB':>9}"
_REPEATS, _REPEAT_UNTIL_S = 4, 1.5


class Row(NamedTuple):
    name: str
    seconds: float
    cpu_seconds: float
    megabytes: float


shown: list[Row] = []
"""Every line so far."""


def cpu_time() -> float:
    """Of this process's threads, and of the processes that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@contextmanager
def watched_memory(*, children: bool = False) -> Iterator[list[int]]:
    """Yield a list that fills with the resident bytes of this process, or else of those that it starts."""
    own, samples, ended = psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while True:
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(x.memory_info().rss for x in (own.children(recursive=True) if children else [own])))
            if ended.wait(0.05 if children else 0.01):
                return

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        ended.set()
        watcher.join()


def show(name: str, seconds: list[float], memory: list[int], note: str = "", cpu_seconds: float = math.nan) -> None:
    shown.append(row := Row(name, min(seconds), cpu_seconds, max(memory) / 1e6))
    figures = f"{seconds[0]:9.3f}{row.seconds:9.3f}{cpu_seconds:9.3f}{row.megabytes:9.0f}".replace("nan", "   ")
    print(f"  {name:38}{figures}  {note}".rstrip(), flush=True)


def measure(
    name: str, action: Callable[[], Any], note: Callable[[Any], str] = lambda output: "", *, children: bool = False
) -> Any:
    """Print the first time, which may include loading kernels, and the best of as many as fit in a second or two."""
    seconds, cpu_seconds = list[float](), list[float]()
    with watched_memory(children=children) as memory:
        while len(seconds) < _REPEATS and sum(seconds) < _REPEAT_UNTIL_S:
            output = None  # lest the last one count towards the peak
            start, cpu_start = time.perf_counter(), cpu_time()
            output = action()
            seconds.append(time.perf_counter() - start)
            cpu_seconds.append(cpu_time() - cpu_start)
    show(name, seconds, memory, note(output), min(cpu_seconds))
    return output
