"""Writing files so that a failure leaves the earlier ones whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

StrPath = str | PathLike[str]


@contextmanager
def staged(folder: StrPath) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` if the block succeeds, and vanish if it does not."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".mmreg-") as scratch:
        yield Path(scratch)
        for file in sorted(Path(scratch).iterdir()):
            file.replace(Path(folder) / file.name)


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same name, which replaces `path` if the block succeeds."""
    with staged(Path(path).parent) as scratch:
        yield scratch / Path(path).name
