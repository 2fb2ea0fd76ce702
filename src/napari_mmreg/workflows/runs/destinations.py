"""Checks that writing into a folder will work, and will lose nothing that is the user's."""

from collections.abc import Iterable
from pathlib import Path

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath, staged

_HEAD_BYTES = 1 << 16


def check_folder(folder: StrPath) -> None:
    """Refuse a folder that could not be made, or written in."""
    nearest = next(parent for parent in (Path(folder), *Path(folder).absolute().parents) if parent.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so it cannot hold the output; name a folder")
    try:
        with staged(nearest):
            pass
    except OSError as error:
        raise InputError(f"{nearest} cannot be written in ({error.strerror}); choose another folder") from error


def is_marked(path: Path, mark: str) -> bool:
    """Whether a file has, near its start, a text that we write there."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(_HEAD_BYTES)


def check_absent(paths: Iterable[Path]) -> None:
    """Refuse to replace files that we did not write, and that the user did not name."""
    for path in paths:
        if path.exists():
            raise InputError(f"{path} is not mmreg's own, and would be replaced; move it, or choose another folder")
