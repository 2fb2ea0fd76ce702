import threading
import weakref

import pytest

from napari_mmreg import Cancelled, InputError, set_threads
from napari_mmreg.parallel import job, map_chunks, map_items


@pytest.fixture(params=[1, 3])
def threads(request):
    set_threads(request.param)
    yield request.param
    set_threads(None)


def test_chunks_are_even_ordered_and_the_same_on_any_number_of_threads(threads):
    assert map_chunks(lambda *span: span, 10, 4) == [(0, 3), (3, 6), (6, 10)]
    assert map_chunks(lambda *span: span, 0, 4) == []


def test_all_the_threads_work_at_once(threads):
    everyone = threading.Barrier(threads, timeout=30)
    assert sorted(map_items(lambda item: everyone.wait(), range(threads))) == list(range(threads))


def test_calls_nest(threads):
    assert map_items(lambda n: sum(map_items(abs, range(n))), range(9)) == [n * (n - 1) // 2 for n in range(9)]


def test_a_nested_call_lets_go_of_its_work_at_once(threads):
    everyone = threading.Barrier(threads, timeout=30)

    def outer(item):
        everyone.wait()  # so that no thread is free to assist
        chunk = {0, 1}
        alive = weakref.ref(chunk)
        map_items(chunk.__contains__, [0, 1])
        del chunk
        freed = alive() is None
        everyone.wait()
        return freed

    assert all(map_items(outer, range(threads)))


def test_a_failure_reaches_the_caller(threads):
    with pytest.raises(ZeroDivisionError):
        map_items(lambda n: 1 / (n - 5), range(99))


def test_cancelling_stops_the_job_and_no_later_one(threads):
    cancel, done = threading.Event(), []
    with pytest.raises(Cancelled), job(cancel):
        map_items(lambda item: done.append(cancel.set()), range(99))
    assert 1 <= len(done) <= threads
    assert map_items(abs, [-1, -2, -3]) == [1, 2, 3]


def test_no_threads_is_refused():
    with pytest.raises(InputError, match="at least 1"):
        set_threads(0)
