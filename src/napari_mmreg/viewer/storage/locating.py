"""Where an image's file lies, and finding it again after it or its workspace has moved."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.io.source import Notify
from napari_mmreg.viewer.state.snapshot import find_source
from napari_mmreg.viewer.storage.workspace_header import Location


def _checksum(array: np.ndarray) -> int:
    """Of a sample of the voxels: enough to tell another scan with the same file name."""
    return zlib.crc32(np.nan_to_num(array[(slice(None, None, 3),) * array.ndim]).astype("<f4").tobytes())


def location_of(source: io.Source, array: np.ndarray, workspace: Path) -> Location:
    path, folder = source.path.absolute(), workspace.absolute().parent
    relative = Path(os.path.relpath(path, folder) if path.drive == folder.drive else path.name)
    return Location(
        path=path.as_posix(),
        relative=relative.as_posix(),
        series=source.series,
        volume=source.volume,
        checksum=_checksum(array),
    )


def _candidates(location: Location, workspace: Path, look_in: Sequence[Path]) -> Iterator[Path]:
    yield from (workspace.parent / location.relative, Path(location.path))
    parts = Path(location.path).parts[1:]
    for folder in (*look_in, workspace.parent):
        yield from (folder.joinpath(*parts[start:]) for start in range(len(parts)))
    yield from look_in  # a DICOM folder that was renamed


def find_again(
    location: Location, workspace: Path, look_in: Sequence[Path], notify: Notify
) -> tuple[io.Source, np.ndarray] | None:
    """The file that has the same voxels, and those; None if there is none where it was or in `look_in`."""
    for path in dict.fromkeys(x.resolve() for x in _candidates(location, workspace, look_in) if x.exists()):
        with suppress(InputError):
            source = find_source(path, location.series, location.volume)
            if source and _checksum(array := source.read(notify).array) == location.checksum:
                return source, array
    return None
