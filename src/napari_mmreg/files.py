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


@contextmanager
def atomic_for_itk(path: StrPath, size: int = 0) -> Iterator[Path]:
    """`atomic` for ITK, most of whose writers take a full disk for success, while HDF5 crashes later.

    So there must be room for `size` bytes before, and for each file to grow afterwards.
    """
    with atomic(path) as scratch:
        _check_room(scratch, size)
        scratch.unlink()
        try:
            yield scratch
        except RuntimeError as error:
            raise OSError(f"{path} could not be written ({str(error).strip().splitlines()[-1]})") from error
        for file in scratch.parent.iterdir():
            _check_room(file, 0)


def _check_room(path: Path, size: int) -> None:
    """Append more than `size` bytes, which raises if they do not fit, and take them off again."""
    block = bytes(1 << 18)
    with path.open("ab") as file:
        length = file.tell()
        file.writelines([block] * (size // len(block) + 1))
        file.truncate(length)
