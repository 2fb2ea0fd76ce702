"""Reading files as version 0.2.0 did, for the runs and workspaces that it stored.

Their transforms and points are in the world that its readers gave. That differs from today's for a picture with a
print density, a NIfTI without form codes, and units or series that it did not recognise.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IN_FORCE = ContextVar("earlier_rules", default=False)


@contextmanager
def earlier_rules(wanted: bool = True) -> Iterator[None]:
    """Images that are listed in this block, by this thread, are numbered, stacked and placed as in version 0.2.0."""
    token = _IN_FORCE.set(wanted)
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def in_force() -> bool:
    return _IN_FORCE.get()
