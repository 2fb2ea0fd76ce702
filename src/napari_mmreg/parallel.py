"""The one thread pool, with progress and cancellation."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from napari_mmreg.compiling import compiled, inlined
from napari_mmreg.errors import Cancelled, InputError

Item = TypeVar("Item")
Output = TypeVar("Output")

# Never parallel=True: beside napari's own parallel kernels it can abort the process. The fast-math flags leave out
# "nnan" and "ninf", so kernels can still test for non-finite values.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz", "afn"},
}
kernel: Callable[[Callable[..., Any]], Any] = partial(compiled, **_OPTIONS)
"""Decorator for a compiled loop. It releases the GIL, so `map_chunks` can run it on several threads."""
inline: Callable[[Callable[..., Any]], Any] = partial(inlined, **_OPTIONS)
"""Decorator for a small function that only kernels call."""

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_threads = _CORES
_jobs, _jobs_lock, _blas_limit = 0, threading.Lock(), ExitStack()
_token: ContextVar[threading.Event | None] = ContextVar("cancel", default=None)


@dataclass(frozen=True)
class Progress:
    """One report from long work."""

    stage: str
    fraction: float
    """Of the whole job, from 0 to 1."""
    cost: float | None = None
    """The next point of the job's curve. Values compare only within one stage."""


Report = TypeVar("Report", bound=Progress)


def within(progress: Callable[[Report], None] | None, start: float, stop: float) -> Callable[[Report], None]:
    """A callback that squeezes a step's reports into its part of the whole job."""
    return lambda report: (
        progress(replace(report, fraction=start + (stop - start) * report.fraction)) if progress else None
    )


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on, or one per core for None. Results do not depend on it."""
    global _threads
    if count is not None and count < 1:
        raise InputError(f"the number of threads must be at least 1, not {count}")
    _threads = count or _CORES


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="mmreg")


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (scipy brings a BLAS of its own, which must be loaded to be limited)

    return ThreadpoolController()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so of jobs that overlap the first sets it and the last lifts it."""
    global _jobs
    with _jobs_lock:
        _jobs += 1
        if _jobs == 1:
            _blas_limit.enter_context(_blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _jobs_lock:
            _jobs -= 1
            if _jobs == 0:
                _blas_limit.close()


@contextmanager
def job(cancel: threading.Event | None = None) -> Iterator[None]:
    """Run long work: every `map_chunks` inside it watches `cancel`, and BLAS keeps to one thread."""
    reset = _token.set(cancel or _token.get())
    try:
        with _one_blas_thread():
            check_cancelled()
            yield
    finally:
        _token.reset(reset)


def check_cancelled() -> None:
    """Raise `Cancelled` if the enclosing job's token is set."""
    token = _token.get()
    if token is not None and token.is_set():
        raise Cancelled


def map_items(work: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """`[work(item) for item in items]`, on the pool.

    The caller works too and never waits for a thread to come free, so calls can nest, and the viewer's thread does
    not queue behind a registration.
    """
    outputs: list[Any] = [None] * len(items)
    pending, token = iter(range(len(items))), _token.get()

    def drain() -> None:
        _token.set(token)
        try:
            for index in pending:
                check_cancelled()
                outputs[index] = work(items[index])
        finally:
            for _ in pending:  # after a failure, the other threads find nothing left
                pass

    offer = [drain]  # a cancelled task lingers in the pool's queue, and must not keep the work's arrays alive
    with _one_blas_thread():
        assistants = [_pool(_threads - 1).submit(lambda: offer[0]()) for _ in range(min(_threads, len(items)) - 1)]
        try:
            drain()
        finally:
            failures = [assistant.exception() for assistant in assistants if not assistant.cancel()]
            offer.clear()
    for failure in failures:
        if failure is not None:
            raise failure
    return outputs


def together(*tasks: Callable[[], Any]) -> list[Any]:
    """What each task returns, on the pool."""
    return map_items(lambda task: task(), tasks)


def map_chunks(work: Callable[[int, int], Output], count: int, size: int) -> list[Output]:
    """Call `work(start, stop)` on even chunks of `range(count)`, each of at most `size`, and return results in order.

    The chunks do not depend on the number of threads, so neither does a sum over the results.
    """
    chunks = -(-count // max(size, 1))
    return map_items(lambda chunk: work(chunk * count // chunks, (chunk + 1) * count // chunks), range(chunks))
