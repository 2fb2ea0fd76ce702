"""Writing files so that a failure leaves the earlier ones whole."""

import os
import tempfile
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

StrPath = str | PathLike[str]

ITK_TRANSFORMS = threading.Lock()
"""Held to read or write a transform file: ITK's HDF5 is not safe on two threads at once."""

_JOURNAL = ".mmreg-saving"
_LOCKS = 64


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
            with named_for_itk(scratch.parent) as folder:
                yield (written := folder / readable(scratch.name))
                written.replace(scratch)
        except RuntimeError as error:
            raise OSError(f"{path} could not be written ({str(error).strip().splitlines()[-1]})") from error
        for file in scratch.parent.iterdir():
            _check_room(file, 0)


def readable(name: StrPath) -> str:
    """A file's name as text that can be shown and stored, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


@contextmanager
def named_for_itk(path: Path, beside: Iterable[Path] = ()) -> Iterator[Path]:
    """The path or, if it is not UTF-8, on which ITK aborts the process, a link. `beside` is what its header names."""
    if readable(path) == str(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "folder")).symlink_to(path.absolute().parent)
        if readable(path.name) == path.name:
            yield folder / path.name
            return
        (link := Path(scratch, f"linked{readable(''.join(path.suffixes[-2:]))}")).symlink_to(path.absolute())
        for name in {file.relative_to(path.parent).parts[0] for file in beside if file.is_relative_to(path.parent)}:
            Path(scratch, name).symlink_to(folder / name)
        yield link


@contextmanager
def locked(folder: StrPath) -> Iterator[None]:
    """Keep this user's other threads and processes on this machine out of such blocks for the same folder.

    The lock lies among the temporary files, so that it leaves nothing in the folder, which may even be read-only.
    Folders share a few locks, so never hold those of two.
    """
    from filelock import FileLock

    user = zlib.crc32(os.fsencode(os.path.expanduser("~")))  # noqa: PTH111  (it never raises)
    share = zlib.crc32(os.fsencode(os.path.realpath(folder))) % _LOCKS
    with FileLock(Path(tempfile.gettempdir(), f"mmreg-{user:x}-{share}.lock"), is_singleton=True):
        yield


def replace_together(scratch: Path, folder: Path, stale: Collection[str]) -> None:
    """Move the files of `scratch` into a `locked` folder, and delete the `stale` ones.

    Several files cannot be renamed in one step, so until all are, a journal names them: see `unfinished`.
    """
    files = sorted(scratch.iterdir())
    with atomic(folder / _JOURNAL) as journal:
        journal.write_text("\n".join({*unfinished(folder), *stale, *(file.name for file in files)}), encoding="utf-8")
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    for file in files:
        file.replace(folder / file.name)
    (folder / _JOURNAL).unlink()


def unfinished(folder: StrPath) -> list[str]:
    """The files of a `replace_together` that was cut short, each of which may be the earlier or the later one."""
    journal = Path(folder, _JOURNAL)
    return journal.read_text(encoding="utf-8").splitlines() if journal.is_file() else []


def _check_room(path: Path, size: int) -> None:
    """Append more than `size` bytes, which raises if they do not fit, and take them off again."""
    block = bytes(1 << 18)
    with path.open("ab") as file:
        length = file.tell()
        file.writelines([block] * (size // len(block) + 1))
        file.truncate(length)
