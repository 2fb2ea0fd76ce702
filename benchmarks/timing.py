"""Timing one feature, with its peak memory, as one line of a table."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

HEADER = f"  {'':38}{'first s':>9}{'best s':>9}{'peak MB':>9}"
_REPEATS, _REPEAT_UNTIL_S = 4, 10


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


def show(name: str, seconds: list[float], memory: list[int], note: str = "") -> None:
    print(f"  {name:38}{seconds[0]:9.3f}{min(seconds):9.3f}{max(memory) / 1e6:9.0f}  {note}".rstrip(), flush=True)


def measure(
    name: str, action: Callable[[], Any], note: Callable[[Any], str] = lambda output: "", *, children: bool = False
) -> Any:
    """Print the first time, which includes loading kernels, and the best of as many as fit in some seconds."""
    seconds: list[float] = []
    with watched_memory(children=children) as memory:
        while len(seconds) < _REPEATS and sum(seconds) < _REPEAT_UNTIL_S:
            output = None  # lest the last one count towards the peak
            start = time.perf_counter()
            output = action()
            seconds.append(time.perf_counter() - start)
    show(name, seconds, memory, note(output))
    return output
