"""Running independent tasks on a Dask cluster, where workers may die."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

from napari_mmreg.errors import Cancelled, InputError, cause_of

BYTES_PER_WORKER = 4 << 30
"""What a pair of 512×512×330 volumes may take."""

_LOCAL_CONFIG = {
    "distributed.scheduler.allowed-failures": 1,
    # Its watching of itself takes time from the work.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    # It would have glibc hand back every freed array, so that each new one has to be paged in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
}
_KILLED = "its worker died each time, perhaps for lack of memory; use fewer workers"
_LOST = "the Dask scheduler has gone; start it again and repeat the command, which keeps the pairs that are done"
_LEAVE_CTRL_C_TO_THE_PARENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def _environment_kept() -> Iterator[None]:
    """Dask changes the environment for its workers, and leaves it changed."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _loss_unlogged() -> Iterator[None]:
    """A client that is closed while it tries to reconnect logs a traceback, which would bury our one line."""
    logger = logging.getLogger("distributed.client")

    def matters(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError | OSError))

    logger.addFilter(matters)
    try:
        yield
    finally:
        logger.removeFilter(matters)


@contextmanager
def connected(scheduler: str | None, workers: int | None, tasks: int) -> Iterator[tuple[Any, int | None]]:
    """Yield a client, and how many threads each task should use (None for all of its worker's cores)."""
    import dask
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    if scheduler:
        try:
            client = Client(scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}; start one, or check the address") from error
        with _loss_unlogged(), client:
            yield client, None
        return
    count = min(workers or max(min(CPU_COUNT, MEMORY_LIMIT // BYTES_PER_WORKER), 1), tasks)
    # Dask's own memory limit is off: it would pause a worker for good in the middle of a large pair.
    with (
        _environment_kept(),
        dask.config.set(_LOCAL_CONFIG),
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            preload=[_LEAVE_CTRL_C_TO_THE_PARENT],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client, max(CPU_COUNT // count, 1)


def run_each(
    client: Any, work: Callable[..., str], tasks: Sequence[tuple[Any, ...]], cancel: threading.Event | None
) -> Iterator[tuple[int, str]]:
    """Run `work(*task)` for each task, and yield its index and its cause of failure, if any, as it ends."""
    suspects = []
    for index, cause in _as_they_end(client, work, dict(enumerate(tasks)), cancel):
        if cause == _KILLED:
            suspects.append(index)
        else:
            yield index, cause
    # Dask blames every task that a dying worker held, so each gets a turn on its own.
    for suspect in suspects:
        yield from _as_they_end(client, work, {suspect: tasks[suspect]}, cancel)


def _as_they_end(
    client: Any, work: Callable[..., str], tasks: dict[int, tuple[Any, ...]], cancel: threading.Event | None
) -> Iterator[tuple[int, str]]:
    ended: SimpleQueue[Any] = SimpleQueue()
    if client.status != "running":
        raise InputError(_LOST)
    pending = {client.submit(work, *task, pure=False): index for index, task in tasks.items()}
    for future in pending:
        future.add_done_callback(ended.put)
    while pending:
        if cancel is not None and cancel.is_set():
            raise Cancelled
        try:
            future = ended.get(timeout=0.2)
        except Empty:
            continue
        yield pending.pop(future), _cause(future)


def _cause(future: Any) -> str:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:  # even after it had finished, if the worker died before it handed the result over
        return _KILLED
    except Exception as error:  # the worker could not import this package, for one
        if isinstance(error, CancelledError) or future.client.status != "running":
            raise InputError(_LOST) from None
        return cause_of(error)
